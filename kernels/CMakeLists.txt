find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(OpenMP REQUIRED COMPONENTS CXX)

if(HALFSTEP_WITH_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cu cuda/*.cpp)
  add_library(halfstep_cuda_kernels OBJECT ${cuda_sources})
  target_include_directories(halfstep_cuda_kernels SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
  target_compile_definitions(halfstep_cuda_kernels PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
  target_compile_options(halfstep_cuda_kernels PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda>)
  # This file only builds plans. Optimizing it would double the longest compile for nothing.
  set_source_files_properties(cuda/attention_cudnn.cpp PROPERTIES COMPILE_OPTIONS -O0)
  target_link_libraries(halfstep_cuda_kernels
    PRIVATE halfstep_options
    PUBLIC CUDA::cudart CUDA::cublasLt CUDA::nvrtc ${CUDNN_LIBRARY})
  set(HALFSTEP_GPU_KERNELS halfstep_cuda_kernels)

  # A folder for one generation of GPU is compiled for that alone, whatever else is built.
  # Sums that leave the registers make its kernels twenty times slower, hence the warning.
  # CUDA 12.6 would raise it for 40 bytes in one kernel.
  macro(halfstep_gpu_folder folder architecture)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cu ${folder}/*.cpp)
    add_library(halfstep_${folder}_kernels OBJECT ${sources})
    set_target_properties(halfstep_${folder}_kernels PROPERTIES CUDA_ARCHITECTURES OFF)
    target_compile_options(halfstep_${folder}_kernels PRIVATE
      "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_${architecture},code=sm_${architecture}>")
    if(CUDAToolkit_VERSION_MAJOR GREATER_EQUAL 13)
      target_compile_options(halfstep_${folder}_kernels PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-local-memory-usage>)
    endif()
    target_link_libraries(halfstep_${folder}_kernels PRIVATE halfstep_options PUBLIC CUDA::cudart)
    list(APPEND HALFSTEP_GPU_KERNELS halfstep_${folder}_kernels)
  endmacro()

  halfstep_gpu_folder(hopper 90a)
  set(HALFSTEP_GPU_KERNELS ${HALFSTEP_GPU_KERNELS} PARENT_SCOPE)
endif()

file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp)
add_library(halfstep_cpu_kernels OBJECT ${cpu_sources})
target_link_libraries(halfstep_cpu_kernels PRIVATE halfstep_options Eigen3::Eigen PUBLIC OpenMP::OpenMP_CXX)
# Eigen's namespace is renamed so that the linker never mixes our instantiations with those of a
# program that uses Eigen with other flags.
target_compile_definitions(halfstep_cpu_kernels PRIVATE EIGEN_DONT_PARALLELIZE Eigen=HalfstepEigen)
# Neither of the math flags changes a result; they let loops with sqrt or comparisons vectorize.
target_compile_options(halfstep_cpu_kernels PRIVATE ${HALFSTEP_CPU_FLAGS} -fno-math-errno -fno-trapping-math
  $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>) # checked loops do not vectorize
# This file is Eigen's product, which UBSan would only make slow to compile and to run.
set_source_files_properties(cpu/gemm.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Sanitized>:-fno-sanitize=undefined>)

target_compile_definitions(halfstep_cpu_kernels PRIVATE HALFSTEP_WITH_ONEDNN=$<BOOL:${HALFSTEP_WITH_ONEDNN}>)
if(HALFSTEP_WITH_ONEDNN)
  file(GLOB onednn_sources CONFIGURE_DEPENDS cpu/onednn/*.cpp)
  target_sources(halfstep_cpu_kernels PRIVATE ${onednn_sources})
  target_include_directories(halfstep_cpu_kernels SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
  target_link_libraries(halfstep_cpu_kernels PUBLIC ${ONEDNN_LIBRARY})
endif()
