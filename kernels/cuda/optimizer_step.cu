#include "kernels/cuda/launch.cuh"
#include "kernels/optimizer_step.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) begin_step(BeginStep args) {
  await_earlier_kernels();
  if (threadIdx.x == 0) advance_optimizer(args);
  __syncthreads();
  for (auto i = static_cast<int32_t>(threadIdx.x); i < args.active_count; i += kThreads) {
    advance_parameter(args, i);
  }
}

}  // namespace

void run(const Cuda& cuda, const BeginStep& args) {
  start(cuda, "begin step", begin_step, {1, kThreads}, args);
}

}  // namespace hs::kernels
