# What the project's own targets are compiled with. None of it reaches a user's targets.
add_library(halfstep_options INTERFACE)
target_include_directories(halfstep_options INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(halfstep_options INTERFACE HALFSTEP_WITH_CUDA=$<BOOL:${HALFSTEP_WITH_CUDA}>
  HALFSTEP_WITH_MPI=$<BOOL:${HALFSTEP_WITH_MPI}> HALFSTEP_WITH_NCCL=$<BOOL:${HALFSTEP_WITH_NCCL}>)
# Option structs are written with designated initializers that leave the rest at their defaults.
set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # It takes a reference into a JSON document, got through a temporary view, for one into that view.
  list(APPEND warnings -Wno-dangling-reference)
endif()
target_compile_options(halfstep_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${warnings};-Wpedantic>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")
if(HALFSTEP_WERROR)
  target_compile_options(halfstep_options INTERFACE
    $<$<COMPILE_LANGUAGE:CXX>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()

# Parsing these is most of a small file's compile time. tools/lint checks each file without them.
function(halfstep_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <cmath> <filesystem> <functional> <map> <memory>
    <optional> <set> <span> <sstream> <string> <unordered_set> <vector> ${ARGN})
endfunction()

# Most of the rest goes to templates that every file instantiates again, so each folder's files are
# compiled as one. Their private names must therefore differ. A file with options of its own stays apart.
function(halfstep_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HALFSTEP_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# For code that reads configs, maps names and prints: optimizing it is not worth the time it takes.
set(HALFSTEP_LIGHT_OPTIMIZATION $<IF:$<CONFIG:Debug,Sanitized>,-O0,-O1>)

# The build type of tools/sanitize and tools/fuzz, for Clang. It keeps assertions, Eigen's too.
if(CMAKE_BUILD_TYPE STREQUAL "Sanitized")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  string(APPEND CMAKE_CXX_FLAGS_SANITIZED " -O1")
  target_compile_options(halfstep_options INTERFACE -gline-tables-only ${sanitizers})
  target_compile_definitions(halfstep_options INTERFACE _GLIBCXX_ASSERTIONS HALFSTEP_SANITIZED)
  target_link_options(halfstep_options INTERFACE ${sanitizers})
endif()

# AVX2, FMA and F16C make the CPU kernels several times faster than baseline x86-64.
if(NOT DEFINED HALFSTEP_CPU_FLAGS AND NOT CMAKE_CROSSCOMPILING)
  include(CheckCXXSourceRuns)
  # GCC 11 takes the level's name in -march, but not here.
  check_cxx_source_runs([[int main() {
    return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"));
  }]] HALFSTEP_HOST_HAS_AVX2)
  if(HALFSTEP_HOST_HAS_AVX2)
    set(HALFSTEP_CPU_FLAGS -march=x86-64-v3)
  endif()
endif()
set(HALFSTEP_CPU_FLAGS "${HALFSTEP_CPU_FLAGS}" CACHE STRING "Instruction-set flags of the CPU kernels")

# A parent project that names no build type would otherwise get kernels that are not optimized.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  target_compile_options(halfstep_options INTERFACE -O3)
  target_compile_definitions(halfstep_options INTERFACE NDEBUG)
endif()

# What a careful user compiles with. The examples get nothing else.
add_library(halfstep_user_options INTERFACE)
target_compile_options(halfstep_user_options INTERFACE -Wall -Wextra $<$<BOOL:${HALFSTEP_WERROR}>:-Werror> ${sanitizers})
target_link_options(halfstep_user_options INTERFACE ${sanitizers})
