find_package(GTest QUIET)
if(NOT TARGET GTest::gmock_main)
  message(STATUS "Halfstep: without the tests, which need GoogleTest and GoogleMock")
  return()
endif()
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "_main\\.cpp$")
# Unoptimized, the tests compile faster. Only the float64 reference and the comparisons with it are hot.
# They come first so that the linker keeps their copies of inline functions.
set(hot support/reference.cpp support/op_test.cpp support/compare.cpp support/fixture.cpp)
list(TRANSFORM hot PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_source_files_properties(${hot} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
# Sanitizers are for the product. In the reference they would only slow the ops' tests.
set_property(SOURCE support/reference.cpp APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Sanitized>:-fno-sanitize=all>)
add_executable(halfstep_tests ${hot} ${sources})
target_compile_options(halfstep_tests PRIVATE -O0)
halfstep_compile_by_folder(halfstep_tests)
halfstep_precompile(halfstep_tests <gmock/gmock.h> <nlohmann/json.hpp>)
target_link_libraries(halfstep_tests PRIVATE halfstep_run_internals GTest::gmock_main nlohmann_json::nlohmann_json)
target_compile_definitions(halfstep_tests PRIVATE HALFSTEP_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
add_dependencies(halfstep_tests halfstep_cli halfstep_train)

if(CMAKE_BUILD_TYPE STREQUAL "Sanitized")
  add_executable(halfstep_fuzz fuzz/libfuzzer_main.cpp fuzz/targets.cpp)
  target_link_libraries(halfstep_fuzz PRIVATE halfstep_run_internals -fsanitize=fuzzer)
endif()

add_test(NAME halfstep_tests COMMAND halfstep_tests)
# The kernels of a processor without AVX-512, whatever this one has.
add_test(NAME without_avx512 COMMAND halfstep_tests --gtest_brief
  --gtest_filter=MatmulOp*cpu*:*AttentionOp*cpu*:NormOp*cpu*:LossOp*cpu*-*_reference:*fp16)
set_tests_properties(without_avx512 PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)

add_test(NAME first_run COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/packaging/first_run.sh ${PROJECT_SOURCE_DIR})
add_test(NAME exports COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/packaging/exports.sh ${PROJECT_SOURCE_DIR}
  $<TARGET_FILE:halfstep> $<TARGET_FILE:halfstep_run>)
add_test(NAME installed_package
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/packaging/installed.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
add_test(NAME fetched_from_git COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/packaging/fetched.sh ${PROJECT_SOURCE_DIR})
set_tests_properties(fetched_from_git PROPERTIES SKIP_RETURN_CODE 77)
