// What the first kernel of attention's backward pass prepares for the keys' kernel.
#pragma once

#include "kernels/hopper/attention_backward.cuh"

namespace hs::kernels::hopper {

/// QueryTotals, for a thread's two rows.
struct RowTotals {
  float log_sum[2];
  float expectation[2];
};

/// It also leaves them for the keys' kernel. Its loads are clamped and not skipped, since a branch
/// round each would make them wait for one another.
template <class T, class OwnTile>
__device__ RowTotals find_totals(const BackwardProblem& p, const OwnTile& own) {
  constexpr int kPacks = 2 * T::kHeadTiles;
  const Heads& h = p.x.heads;
  const auto column_of = [](int i) {
    return (4 * i + static_cast<int>(threadIdx.x % 4)) * cuda::kPack;
  };
  RowTotals rows{};
  uint4 y[2][kPacks];
  uint4 dy[2][kPacks];
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int query = min(own.query(side), h.queries - 1);
    const int64_t head = (int64_t{own.batch} * h.queries + query) * h.width() + own.head * h.size;
    rows.log_sum[side] = p.log_sum_exp[int64_t{own.index} * h.queries + query];
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int64_t pack = (head + min(column_of(i), h.size - cuda::kPack)) / cuda::kPack;
      y[side][i] = static_cast<const uint4*>(p.y.data)[pack];
      dy[side][i] = static_cast<const uint4*>(p.dy.data)[pack];
    }
  }
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const bool is_real = own.query(side) < h.queries;
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const float part = total(widen<T::kType>(y[side][i]) * widen<T::kType>(dy[side][i]));
      sum += is_real && column_of(i) < h.size ? part : 0;
    }
    rows.expectation[side] = cuda::sum_of_row(sum);
    rows.log_sum[side] = is_real ? rows.log_sum[side] * (T::kBiased ? 1 : cuda::kLog2E) : INFINITY;
  }
  if (threadIdx.x % 4 != 0 || own.tile >= h.query_tiles) return rows;
  QueryTotals& totals = p.totals_of(own.index, own.tile);
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    totals.log_sum.of_query(Scores::row(side)) = rows.log_sum[side];
    totals.expectation.of_query(Scores::row(side)) = rows.expectation[side];
  }
  return rows;
}

__device__ inline void clear_counters(const KeySplits& splits) {
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < splits.counters;
       i += int64_t{gridDim.x} * blockDim.x) {
    splits.finished[i] = 0;
  }
}

}  // namespace hs::kernels::hopper
