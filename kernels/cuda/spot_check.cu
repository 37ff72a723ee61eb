#include "kernels/cuda/report.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/spot_check.h"

namespace hs::kernels {

using namespace cuda;

namespace {

__global__ void __launch_bounds__(SpotCheck::kSamples) spot_check(SpotCheck args) {
  await_earlier_kernels();
  const auto sample = static_cast<int>(threadIdx.x);
  const float value = SpotCheck::comparable(load(args.x, args.place(sample), 1)[0]);
  if (!args.mismatch) {
    args.samples[sample] = value;
    return;
  }
  const float error = value - args.samples[sample];
  const float2 squares = row_sum(float2{error * error, value * value});
  if (sample == 0 && SpotCheck::differ(squares.x, squares.y)) report(args.mismatch, -1, 1);
}

}  // namespace

void run(const Cuda& cuda, const SpotCheck& args) {
  start(cuda, "spot check", spot_check, {1, SpotCheck::kSamples}, args);
}

}  // namespace hs::kernels
