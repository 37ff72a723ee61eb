# Sets HALFSTEP_WITH_ONEDNN. Debian's CMake package for oneDNN stops with an error unless OpenCL's
# headers are installed too, so the files are found directly.
set(HALFSTEP_WITH_ONEDNN OFF)
if(NOT HALFSTEP_ONEDNN)
  return()
endif()

find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.hpp HINTS ${ONEDNN_ROOT} ENV ONEDNN_ROOT PATH_SUFFIXES include)
find_library(ONEDNN_LIBRARY dnnl HINTS ${ONEDNN_ROOT} ENV ONEDNN_ROOT PATH_SUFFIXES lib lib64)

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(why_not "it is used only on x86-64")
elseif(NOT ONEDNN_INCLUDE_DIR OR NOT ONEDNN_LIBRARY)
  set(why_not "it was not found; install libdnnl-dev, or set ONEDNN_ROOT")
else()
  include(CheckCXXSourceCompiles)
  include(CMakePushCheckState)
  cmake_push_check_state()
  set(CMAKE_REQUIRED_INCLUDES ${ONEDNN_INCLUDE_DIR})
  unset(HALFSTEP_ONEDNN_FITS CACHE)
  check_cxx_source_compiles("#include <oneapi/dnnl/dnnl.h>
    static_assert(DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= 205);
    static_assert(DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP);
    int main() {}" HALFSTEP_ONEDNN_FITS)
  cmake_pop_check_state()
  set(HALFSTEP_WITH_ONEDNN ${HALFSTEP_ONEDNN_FITS})
  set(why_not "${ONEDNN_LIBRARY} is older than 2.5, or was not built for OpenMP")
endif()

if(NOT HALFSTEP_WITH_ONEDNN AND HALFSTEP_ONEDNN STREQUAL "AUTO")
  message(STATUS "Building without oneDNN, so CPU matmuls use Eigen: ${why_not}")
elseif(NOT HALFSTEP_WITH_ONEDNN)
  message(FATAL_ERROR "HALFSTEP_ONEDNN is ON, but oneDNN cannot be used: ${why_not}")
endif()
