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

template <class T>
__device__ float expectation_of(const BackwardProblem& p, const OwnTile<T>& own, int query) {
  using Access = WholePacksOf<T::kType>;
  const Heads& h = p.x.heads;
  const int64_t at = (int64_t{own.batch} * h.queries + query) * h.width() + own.head * h.size;
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 2 * T::kHeadTiles; ++i) {
    const int column = (4 * i + static_cast<int>(threadIdx.x % 4)) * kPack;
    const int count = query < h.queries && column < h.size ? kPack : 0;
    sum += total(load<Access>(p.y, at + column, count) * load<Access>(p.dy, at + column, count));
  }
  return sum_of_row(sum);
}

/// It also leaves them for the second kernel.
template <class T>
__device__ RowTotals find_totals(const BackwardProblem& p, const OwnTile<T>& own) {
  const Heads& h = p.x.heads;
  RowTotals rows;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int query = own.query(side);
    rows.log_sum[side] =
        query < h.queries ? p.log_sum_exp[int64_t{own.index} * h.queries + query] : INFINITY;
    if constexpr (!T::kMasked) rows.log_sum[side] *= kLog2E;
    rows.expectation[side] = expectation_of<T>(p, own, query);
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

template <class T>
struct Work {
  using Rows = OwnRows<T::kHeadTiles, kQueryTuning<T>.holds_own_tiles>;

  __device__ void pin_scores() {
    pin(scores);
    pin(dweights);
  }
  __device__ void pin_mix() {
    pin(dscores);
    pin(dqueries);
  }

  __device__ void score(const KeysAndValues<T>& stage) {
    dot_rows<T::kType>(scores, queries.rows, stage.keys);
    dot_rows<T::kType>(dweights, dy.rows, stage.values);
  }

  __device__ void weigh(int step) {
    const Heads& h = own.h;
    own.mask(step, scores);
    if constexpr (T::kDropout) {
      for_each_draw<false>(h, head_key, own.tile, own.key_tile(step),
                           [&](int i, bool is_kept) { dweights[i] *= is_kept ? h.kept : 0; });
    }
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int side = Scores::side(i);
      scores[i] = weight_of<T::kMasked>(h, scores[i], totals.log_sum[side]) *
                  (dweights[i] - totals.expectation[side]);
    }
    if (T::kMasked && p.dscores) store_for_bias(own.key_tile(step));
    dscores = narrow<T::kType>(scores);
  }

  __device__ void mix(const KeysAndValues<T>& stage) {
    add_product<T::kType>(dqueries, dscores, stage.keys);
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
  Rows queries;
  Rows dy;
  RowTotals totals;
  uint64_t head_key;
  Scores scores{};
  Scores dweights{};
  Halves dscores{};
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

  shared.ring.owned.wait(0);
  Work<T> work{p, own, {owned.queries}, {owned.dy}, totals, head_key};
  keys.template run<kTuning.chains_steps>(own.steps, work);
  finish_gradient(p, work.dqueries, own.batch, own.tile);
  p.dx.q.store<T::kType>(work.dqueries, owned.queries[0], own.batch, own.head, own.tile);
}

}  // namespace

void start_query_gradients(const Cuda& cuda, const BackwardProblem& problem) {
  specialize(problem.x.problem, [&]<class T>(T /*traits*/) {
    constexpr Tuning kTuning = kQueryTuning<T>;
    const BlockOrder order = order_of_queries(problem.x.problem, kTuning);
    start(cuda, "attention backward, queries", query_gradients<T>,
          {order.blocks(), kTuning.threads(), sizeof(Shared<T>)}, problem, order);
  });
}

}  // namespace hs::kernels::hopper
