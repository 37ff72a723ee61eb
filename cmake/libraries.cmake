# A shared library exports only what include/halfstep declares. The project's own programs and tests
# reach its insides through an archive of the same objects, TARGET_internals. Named after the shared
# library on a link line, that adds only the pieces which they use.
function(halfstep_library target alias)
  set(objects ${ARGN})
  list(TRANSFORM objects REPLACE ".+" "$<TARGET_OBJECTS:\\0>")

  add_library(${target} SHARED ${objects})
  add_library(halfstep::${alias} ALIAS ${target})
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${alias}
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    LINKER_LANGUAGE CXX
    LINK_DEPENDS ${exports})
  target_link_options(${target} PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL LINKER:--version-script=${exports})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

  add_library(${target}_internals STATIC EXCLUDE_FROM_ALL ${objects})
  set_target_properties(${target}_internals PROPERTIES LINKER_LANGUAGE CXX)
endfunction()

# libFuzzer is guided by the branches of the parsers among these sources. Only tools/fuzz asks for
# that, since each must then be compiled apart.
function(halfstep_fuzzed)
  if(HALFSTEP_FUZZED)
    file(GLOB_RECURSE parsers ${ARGN})
    set_source_files_properties(${parsers} PROPERTIES
      COMPILE_OPTIONS -fsanitize=fuzzer-no-link SKIP_PRECOMPILE_HEADERS ON)
  endif()
endfunction()
