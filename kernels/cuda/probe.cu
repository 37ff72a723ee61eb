#include "kernels/cuda/probe.h"

namespace hs::kernels::cuda {
namespace {

__global__ void probe() {}

}  // namespace

cudaError_t probe_kernels() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, probe);
}

}  // namespace hs::kernels::cuda
