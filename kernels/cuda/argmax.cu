#include "kernels/argmax.h"
#include "kernels/cuda/rows.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

/// A candidate is a value and the bits of its column.
__device__ float2 better(float2 a, float2 b) {
  return Argmax::beats(a.x, __float_as_int(a.y), b.x, __float_as_int(b.y)) ? a : b;
}

__global__ void __launch_bounds__(kMaxRowThreads) find_largest(Argmax args) {
  await_earlier_kernels();
  const Row row{blockIdx.x, args.rows, args.width};
  float2 best{-INFINITY, __int_as_float(INT32_MAX)};
  row.for_each_pack([&](int64_t column, int count) {
    const Pack x = load(args.x, row.offset + column, count);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (i < count) best = better(best, {x[i], __int_as_float(static_cast<int>(column) + i)});
    }
  });
  best = row_reduce(best, [](float2 a, float2 b) { return better(a, b); });
  if (row.leads()) args.columns[row.index] = __float_as_int(best.y);
}

}  // namespace

void run(const Cuda& cuda, const Argmax& args) {
  for_each_row(cuda, "argmax", find_largest, args, args.rows, args.width);
}

}  // namespace hs::kernels
