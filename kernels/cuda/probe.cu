#include "kernels/cuda/probe.h"

#include "kernels/cuda/check.h"

namespace hs::kernels::cuda {
namespace {

__global__ void probe() {}

}  // namespace

cudaError_t probe_kernels() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, probe);
}

bool kernels_support_dependent_launch() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, probe), "looking up a kernel");
  return attributes.ptxVersion >= 90;
}

}  // namespace hs::kernels::cuda
