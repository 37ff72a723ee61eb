# Finds the CUDA toolkit and cuDNN, and sets HALFSTEP_WITH_CUDA.
set(HALFSTEP_WITH_CUDA OFF)
if(NOT HALFSTEP_CUDA)
  message(STATUS "Halfstep: CPU only, because HALFSTEP_CUDA is OFF")
  return()
endif()

find_package(CUDAToolkit 12.5 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  if(NOT HALFSTEP_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "HALFSTEP_CUDA is ON, but no CUDA toolkit 12.5 or later was found; set CUDAToolkit_ROOT")
  endif()
  message(NOTICE "Halfstep: CPU only, because no CUDA toolkit 12.5 or later was found")
  return()
endif()

if(HALFSTEP_CUDA_ARCH)
  set(CMAKE_CUDA_ARCHITECTURES ${HALFSTEP_CUDA_ARCH})
elseif(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  # Code for 8.0 runs on every 8.x. The newest is also kept as PTX, for GPUs yet to come.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100 120)
else()
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2) # as in Debian 12: it does not know nvcc's C++20 flag
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

set(CUDNN_ROOT "" CACHE PATH "Where cuDNN 9 is, if not with the toolkit or the system")
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h PATH_SUFFIXES include
  HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY NAMES libcudnn.so.9 PATH_SUFFIXES lib
  HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(FATAL_ERROR "cuDNN 9 was not found. Build with tools/run, which fetches it, "
                      "or set CUDNN_ROOT, or build for the CPU with -DHALFSTEP_CUDA=OFF")
endif()

include(${CMAKE_CURRENT_LIST_DIR}/cudnn_frontend.cmake)
set(HALFSTEP_WITH_CUDA ON)
message(STATUS "Halfstep: CUDA ${CUDAToolkit_VERSION} for architectures ${CMAKE_CUDA_ARCHITECTURES}")
