// The first kernel of attention's backward pass.
#include "kernels/hopper/attention_backward.cuh"

namespace hs::kernels::hopper {

using namespace cuda;

namespace {

template <class T>
struct Shared {
  QueriesAndDy<T> owned[kQueryTuning<T>.warpgroups];
  StageRing<KeysAndValues<T>, kQueryTuning<T>.stages> ring;
};

template <class T>
using OwnTile = QueryTile<T::kMasked, kQueryTuning<T>.warpgroups>;

/// QueryTotals, for a thread's two rows.
struct RowTotals {
  float log_sum[2];
  float expectation[2];
};

/// It also leaves them for the second kernel. Its loads are clamped and not skipped, since a branch
/// round each would make them wait for one another.
template <class T>
__device__ RowTotals find_totals(const BackwardProblem& p, const OwnTile<T>& own) {
  constexpr int kPacks = 2 * T::kHeadTiles;
  const Heads& h = p.x.heads;
  const auto column_of = [](int i) { return (4 * i + static_cast<int>(threadIdx.x % 4)) * kPack; };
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
      const int64_t pack = (head + min(column_of(i), h.size - kPack)) / kPack;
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
    rows.expectation[side] = sum_of_row(sum);
    rows.log_sum[side] = is_real ? rows.log_sum[side] * (T::kMasked ? 1 : kLog2E) : INFINITY;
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

/// A warpgroup's sums, and its step.
template <class T>
struct Work {
  __device__ void meet(const KeysAndValues<T>& stage, int step) {
    const Heads& h = own.h;
    wgmma_fence(scores, dweights);
    dot_rows<T::kType>(scores, owned.queries, stage.keys);
    dot_rows<T::kType>(dweights, owned.dy, stage.values);
    wgmma_commit();
    wgmma_wait(scores, dweights);

    own.mask(step, scores);
    if constexpr (T::kDropout) {
      for_each_draw<false, kTile>(
          h.threshold, head_key, own.tile * kTile, own.key_tile(step) * kTile,
          [&](int i, bool is_kept) { dweights[i] *= is_kept ? h.kept : 0; });
    }
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int side = Scores::side(i);
      scores[i] = weight_of<T::kMasked>(h, scores[i], totals.log_sum[side]) *
                  (dweights[i] - totals.expectation[side]);
    }
    if (T::kMasked && p.dscores) store_for_bias(own.key_tile(step));

    Halves dscores = narrow<T::kType>(scores);
    wgmma_fence(dqueries, dscores);
    add_product<T::kType>(dqueries, dscores, stage.keys);
    wgmma_commit();
    wgmma_wait(dqueries);
  }

  __device__ void store_for_bias(int key_tile) const {
    const Heads& h = own.h;
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int query = own.query(Scores::side(i));
      const int key = key_tile * kTile + Scores::column(i);
      if (query < h.queries && key < h.keys) {
        p.dscores[(int64_t{own.index} * h.queries + query) * h.keys + key] = scores[i];
      }
    }
  }

  const BackwardProblem& p;
  const OwnTile<T>& own;
  const QueriesAndDy<T>& owned;
  RowTotals totals;
  uint64_t head_key;
  Scores scores{};
  Scores dweights{};
  T::Sums dqueries{};
};

template <class T>
__global__ void __launch_bounds__(kQueryTuning<T>.threads(), kQueryTuning<T>.blocks)
    query_gradients(const __grid_constant__ BackwardProblem p,
                    const __grid_constant__ BlockOrder order) {
  constexpr Tuning kTuning = kQueryTuning<T>;
  auto& shared = shared_as<Shared<T>>();
  const auto own = open_tile<OwnTile<T>>(p.x, shared.ring, kTuning, order);
  QueriesAndDy<T>& owned = shared.owned[own.warpgroup];
  if (leads_warpgroup()) {
    shared.ring.owned.arrive_and_expect(sizeof owned);
    owned.load(p, shared.ring.owned, own.batch, own.head, own.tile);
  }
  const auto keys = stream_keys(p.x, own, shared.ring, kTuning);
  const uint64_t head_key = T::kDropout ? random_bits(own.h.key->key, own.index) : 0;
  const RowTotals totals = find_totals<T>(p, own);
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < p.key_splits.counters;
       i += int64_t{gridDim.x} * blockDim.x) {
    p.key_splits.finished[i] = 0;
  }

  p.dq.prefetch({own.batch, own.head, own.tile});
  shared.ring.owned.wait(0);
  Work<T> work{p, own, owned, totals, head_key};
  keys.for_each(own.steps,
                [&](const KeysAndValues<T>& stage, int step) { work.meet(stage, step); });
  p.dq.store<T::kType>(work.dqueries, {own.batch, own.head, own.tile}, owned.dy, owned.queries[0]);
}

}  // namespace

void start_query_gradients(const Cuda& cuda, const BackwardProblem& problem) {
  specialize(problem.x.problem, [&]<class T>(T /*traits*/) {
    constexpr Tuning kTuning = kQueryTuning<T>;
    const BlockOrder order = order_of_queries(cuda, problem.x.problem, kTuning);
    start(cuda, "attention backward, queries", query_gradients<T>,
          {order.blocks(), kTuning.threads(), sizeof(Shared<T>)}, problem, order);
  });
}

}  // namespace hs::kernels::hopper
