#include "kernels/cuda/probe.h"

#include "kernels/architecture.h"
#include "kernels/cuda/check.h"

namespace hs::kernels {
namespace {

__global__ void probe() {}

}  // namespace

cudaError_t cuda::probe_kernels() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, probe);
}

int compiled_architecture() {
  cudaFuncAttributes attributes{};
  cuda::check(cudaFuncGetAttributes(&attributes, probe), "looking up a kernel");
  return attributes.ptxVersion;
}

int physical_architecture() {
  int device = 0;
  cuda::check(cudaGetDevice(&device), "querying the GPU");
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    cuda::check(cudaDeviceGetAttribute(&value, which, device), "querying the GPU");
    return value;
  };
  return 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
         attribute(cudaDevAttrComputeCapabilityMinor);
}

}  // namespace hs::kernels
