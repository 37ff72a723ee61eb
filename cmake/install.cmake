include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The programs find the library wherever the tree is moved. The library finds CUDA's where it was
# built against them, or else on the loader's path.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(halfstep PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
if(HALFSTEP_TOOLS)
  set_target_properties(halfstep_cli halfstep_train PROPERTIES
    INSTALL_RPATH "$ORIGIN/${bin_to_lib}" INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS halfstep_cli halfstep_train)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/configs DESTINATION ${CMAKE_INSTALL_DATADIR}/halfstep)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/halfstep)
set(libraries halfstep)
if(TARGET halfstep_run AND (PROJECT_IS_TOP_LEVEL OR HALFSTEP_TOOLS))
  set_target_properties(halfstep_run PROPERTIES INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)
  list(APPEND libraries halfstep_run)
endif()
install(TARGETS ${libraries} EXPORT halfstep INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/halfstep TYPE INCLUDE)
install(EXPORT halfstep NAMESPACE halfstep:: FILE halfstep-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(halfstep-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/halfstep-config-version.cmake DESTINATION ${package_dir})

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

# A .deb names the system's packages that it needs, so it is no use with libraries from elsewhere.
set(CPACK_GENERATOR TGZ)
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
if(DPKG_SHLIBDEPS AND ISAL_LIBRARY MATCHES "^(/usr)?/lib/")
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_CONTACT "The Halfstep maintainers")
set(CPACK_PACKAGE_DESCRIPTION "A C++20 library and command line, for NVIDIA GPUs and CPUs.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
