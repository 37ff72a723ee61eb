// The queries' gradients from the scores' gradients that the keys' kernel has left in memory.
#include "kernels/hopper/attention_totals.cuh"

namespace hs::kernels::hopper {

using namespace cuda;

namespace {

template <class T>
__global__ void __launch_bounds__(kWarpgroup)
    query_totals(const __grid_constant__ BackwardProblem p) {
  await_earlier_kernels();
  const Heads& h = p.x.heads;
  // Neighbouring blocks take the heads of the same tokens, which lie together.
  const auto head = static_cast<int>(blockIdx.x) % h.heads;
  const auto tile = static_cast<int>(blockIdx.x) / h.heads;
  find_totals<T>(p,
                 QueryTile<T, 1>{p.x, tile / h.query_tiles * h.heads + head, tile % h.query_tiles});
  clear_counters(p.key_splits);
}

template <class T>
struct Stage {
  T::Rows keys;
  Tile dscores[kKeptQueryTuning<T>.warpgroups];
};

template <class T>
using Shared = StageRing<Stage<T>, kKeptQueryTuning<T>.stages>;

template <class T>
__global__ void __launch_bounds__(kKeptQueryTuning<T>.threads(), kKeptQueryTuning<T>.blocks)
    kept_query_gradients(const __grid_constant__ BackwardProblem p,
                         const __grid_constant__ BlockOrder order) {
  constexpr Tuning kTuning = kKeptQueryTuning<T>;
  auto& ring = shared_as<Shared<T>>();
  const auto own = open_tile<QueryTile<T, kTuning.warpgroups>>(p.x, ring, kTuning, order);
  const auto load_step = [&](Stage<T>& stage, Barrier& filled, int step) {
    // A tile of queries meets no keys past the diagonal.
    const int top = own.tile - own.warpgroup;
    const int first = max(top, step);
    filled.arrive_and_expect(sizeof stage.keys + (own.key_tiles - first) * sizeof(Tile));
    load_head(stage.keys, filled, p.x.k, own.batch, own.head / own.h.group, step);
#pragma unroll 1
    for (int tile = first; tile < own.key_tiles; ++tile) {
      load_bytes(&stage.dscores[tile - top], filled, &p.kept_tile(own.index, tile, step),
                 sizeof(Tile));
    }
  };
  const TileStream keys{ring, kTuning, own.key_tiles, load_step};

  p.dq.prefetch({own.batch, own.head, own.tile});
  typename T::Sums dqueries{};
  keys.for_each(own.steps, [&](const Stage<T>& stage, int /*step*/) {
    using enum Major;
    wgmma_fence(dqueries);
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      multiply_step<T::kType, mn, mn>(dqueries, locate<mn>(stage.dscores + own.warpgroup, i),
                                      locate<mn>(stage.keys, i));
    }
    wgmma_commit();
    wgmma_wait(dqueries);
  });
  static_assert(kTuning.stages >= kTuning.warpgroups);
  __syncthreads();  // each warpgroup now takes a stage as its scratch
  p.dq.store<T::kType>(dqueries, {own.batch, own.head, own.tile}, ring.stages[own.warpgroup].keys);
}

}  // namespace

void start_query_totals(const Cuda& cuda, const BackwardProblem& problem) {
  const AttentionProblem& p = problem.x.problem;
  const auto blocks = static_cast<unsigned>(p.batch * p.heads * problem.x.heads.query_tiles);
  specialize(p, [&]<class T>(T /*traits*/) {
    if constexpr (kMayKeepScores<T>) {
      start(cuda, "attention backward, totals", query_totals<T>, {blocks, kWarpgroup}, problem);
    }
  });
}

void start_kept_query_gradients(const Cuda& cuda, const BackwardProblem& problem) {
  specialize(problem.x.problem, [&]<class T>(T /*traits*/) {
    if constexpr (kMayKeepScores<T>) {
      constexpr Tuning kTuning = kKeptQueryTuning<T>;
      const BlockOrder order = order_of_queries(cuda, problem.x.problem, kTuning);
      start(cuda, "attention backward, queries", kept_query_gradients<T>,
            {order.blocks(), kTuning.threads(), sizeof(Shared<T>)}, problem, order);
    }
  });
}

}  // namespace hs::kernels::hopper
