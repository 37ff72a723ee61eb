#include "src/runtime/cuda_status.h"

#include <cuda_runtime_api.h>

#include "kernels/cuda/libraries.h"
#include "kernels/cuda/probe.h"
#include "src/runtime/cuda/emulation.h"

namespace hs {
namespace {

/// As CUDA numbers itself: 13000 is 13.0.
std::string cuda_version(int number) {
  return std::to_string(number / 1000) + '.' + std::to_string(number % 1000 / 10);
}

/// 0 without a driver.
int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

CudaStatus failure(cudaError_t error, const std::optional<GpuProperties>& gpu = {}) {
  cudaGetLastError();  // or a later launch would report it
  if (error == cudaErrorNoDevice) return {"no_device", "the NVIDIA driver sees no GPU"};
  if (error == cudaErrorInsufficientDriver) {
    return {"driver_too_old", "the NVIDIA driver runs CUDA up to " +
                                  cuda_version(driver_version()) + ", and this build uses " +
                                  cuda_version(CUDART_VERSION)};
  }
  if (gpu && (error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction ||
              error == cudaErrorUnsupportedPtxVersion)) {
    return {"no_kernel_for_architecture",
            "this build has no kernels for the " + gpu->name +
                "; build with -DHALFSTEP_CUDA_ARCH=" + std::to_string(gpu->architecture),
            gpu};
  }
  return {"error", std::string{"CUDA reports: "} + cudaGetErrorString(error), gpu};
}

}  // namespace

int count_gpus() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

CudaStatus cuda_status(int index) {
  if (driver_version() == 0) return {"no_driver", "no NVIDIA driver is installed"};
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count)) return failure(error);
  if (index < 0 || index >= count) {
    return {"no_device", "this machine's GPUs are numbered 0 to " + std::to_string(count - 1)};
  }
  cudaDeviceProp found{};
  if (const cudaError_t error = cudaGetDeviceProperties(&found, index)) return failure(error);
  int clock_khz = 0;
  if (const cudaError_t error = cudaDeviceGetAttribute(&clock_khz, cudaDevAttrClockRate, index)) {
    return failure(error);
  }
  if (emulate_older_architecture(found)) clock_khz = 0;  // so that no peak rate is claimed for it
  const GpuProperties gpu{found.name, architecture_of(found),
                          static_cast<int64_t>(found.totalGlobalMem), found.multiProcessorCount,
                          clock_khz};
  if (const cudaError_t error = cudaSetDevice(index)) return failure(error, gpu);
  if (const cudaError_t error = kernels::cuda::probe_kernels()) return failure(error, gpu);
  return {"ok", "usable", gpu};
}

CudaVersions cuda_versions() {
  const int driver = driver_version();
  int runtime = CUDART_VERSION;
  if (driver != 0 && cudaRuntimeGetVersion(&runtime) != cudaSuccess) cudaGetLastError();
  return {.driver = driver == 0 ? std::nullopt : std::optional{cuda_version(driver)},
          .runtime = cuda_version(runtime),
          .cublaslt = kernels::library_version(kernels::cublas_version()),
          .cudnn = kernels::library_version(kernels::cudnn_version())};
}

}  // namespace hs
