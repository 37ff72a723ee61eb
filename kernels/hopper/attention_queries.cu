// The queries' kernel of attention's backward pass, where it works the weights out again.
#include "kernels/hopper/attention_totals.cuh"

namespace hs::kernels::hopper {

using namespace cuda;

namespace {

template <class T>
struct Shared {
  QueriesAndDy<T> owned[kQueryTuning<T>.warpgroups];
  StageRing<KeysAndValues<T>, kQueryTuning<T>.stages> ring;
};

template <class T>
using OwnTile = QueryTile<T, kQueryTuning<T>.warpgroups>;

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
      scores[i] = weight_of<T::kBiased>(h, scores[i], totals.log_sum[side]) *
                  (dweights[i] - totals.expectation[side]);
    }
    if (T::kBiased && p.dscores) store_for_bias(own.key_tile(step));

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
  clear_counters(p.key_splits);

  p.dq.prefetch({own.batch, own.head, own.tile});
  shared.ring.owned.wait(0);
  Work<T> work{p, own, owned, totals, head_key};
  keys.for_each(own.steps,
                [&](const KeysAndValues<T>& stage, int step) { work.meet(stage, step); });
  p.dq.store<T::kType>(work.dqueries, {own.batch, own.head, own.tile}, owned.dy);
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
