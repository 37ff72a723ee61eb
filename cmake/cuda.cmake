# Sets up the CUDA toolkit and cuDNN, and sets HALFSTEP_WITH_CUDA.
include(${CMAKE_CURRENT_LIST_DIR}/cuda_choice.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/nvidia_wheels.cmake)
set(HALFSTEP_WITH_CUDA OFF)
if(NOT HALFSTEP_NVCC)
  return()
endif()

set(CMAKE_CUDA_COMPILER ${HALFSTEP_NVCC} CACHE FILEPATH "CUDA compiler")
set(CMAKE_CUDA_ARCHITECTURES ${HALFSTEP_ARCHITECTURES})
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
if(CMAKE_VERSION VERSION_LESS 3.25.2) # it does not know nvcc's C++20 flag
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

find_package(CUDAToolkit REQUIRED)
if(NOT TARGET CUDA::cublasLt OR NOT TARGET CUDA::nvrtc)
  message(FATAL_ERROR "The toolkit of ${HALFSTEP_NVCC} lacks cuBLAS or NVRTC. Install their development "
                      "packages (see docs/building.md), or build for the CPU with -DHALFSTEP_CUDA=OFF")
endif()

halfstep_find_nvidia_library(CUDNN cudnn_graph.h libcudnn.so.9 9.19.0.56)
if(NOT CUDNN_FOUND)
  message(FATAL_ERROR "cuDNN 9 was not found. Let tools/run fetch it, which takes pip and a network, "
                      "or set CUDNN_ROOT, or build for the CPU with -DHALFSTEP_CUDA=OFF")
endif()

set(CUDNN_FRONTEND_INCLUDE_DIR "" CACHE PATH "cudnn-frontend's headers; empty to download them")
if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  halfstep_fetch_cudnn_frontend()
endif()
set(HALFSTEP_WITH_CUDA ON)
