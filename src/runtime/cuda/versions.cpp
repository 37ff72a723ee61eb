#include "src/runtime/cuda/versions.h"

#include "kernels/cuda/libraries.h"
#include "src/runtime/cuda_status.h"

namespace hs {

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
