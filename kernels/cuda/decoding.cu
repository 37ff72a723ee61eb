#include "kernels/cuda/launch.cuh"
#include "kernels/decoding.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) advance_rows(Advance advance) {
  await_earlier_kernels();
  const int64_t row = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (row < advance.count) advance(row);
}

__global__ void __launch_bounds__(kThreads) apply_rules(LogitRules rules) {
  await_earlier_kernels();
  rules.apply(blockIdx.x, static_cast<int>(threadIdx.x), kThreads);
}

}  // namespace

void run(const Cuda& cuda, const Advance& advance) {
  const auto blocks = static_cast<unsigned>(ceil_div(advance.count, kThreads));
  start(cuda, "advance", advance_rows, {blocks, kThreads}, advance);
}

void run(const Cuda& cuda, const LogitRules& rules) {
  start(cuda, "logit rules", apply_rules, {static_cast<unsigned>(rules.count), kThreads}, rules);
}

}  // namespace hs::kernels
