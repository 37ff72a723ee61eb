#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/target_shares.h"

namespace hs::kernels {

using namespace cuda;

namespace {

__global__ void __launch_bounds__(kMaxRowThreads) count_targets(CountTargets args) {
  await_earlier_kernels();
  const int32_t* targets = args.targets + blockIdx.x * args.part_size;
  float counted = 0;
  for (int64_t i = threadIdx.x; i < args.part_size; i += kMaxRowThreads) {
    counted += targets[i] != args.ignored_target ? 1 : 0;
  }
  counted = row_sum(counted);
  if (threadIdx.x == 0) args.counts[blockIdx.x] = counted;
}

}  // namespace

void run(const Cuda& cuda, const CountTargets& args) {
  start(cuda, "count targets", count_targets, {static_cast<unsigned>(args.parts), kMaxRowThreads},
        args);
}

void run(const Cuda& cuda, const CountsToShares& divide) {
  on_one_thread(cuda, "target shares", divide);
}

}  // namespace hs::kernels
