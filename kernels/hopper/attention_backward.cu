// One kernel owns queries and another owns keys. Both work the weights out again, which costs two
// products more than adding to the queries' gradients with atomics, but needs no fp32 copy of them,
// no passes before and after, and gives the same bits every time.
#include "kernels/hopper/attention.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

/// What the first kernel finds out about a tile of queries, for the second.
struct alignas(16) QueryTotals {
  float log_sum[kTile];      // for `weight_of`; infinite past the end, which makes those weights 0
  float expectation[kTile];  // of the weights' gradients: y . dy
};

struct Problem {
  AttentionInputs x;
  CUtensorMap dy_tiles;
  Input y;
  Input dy;
  const float* log_sum_exp;
  QueryTotals* totals;
  Qkv<HeadsOutput> dx;
  float* dscores;

  __device__ QueryTotals& totals_of(int64_t head, int tile) const {
    return totals[head * x.heads.query_tiles + tile];
  }
};

struct Queries {
  Tile queries;
  Tile dy;
};

struct SharedForQueries {
  Queries owned;
  KeysAndValues stages[2];
  AttentionBarriers barriers;
};

struct SharedForKeys {
  KeysAndValues owned;
  Queries stages[2];
  QueryTotals totals[2];
  AttentionBarriers barriers;
};

__device__ void load_queries(const Problem& p, Queries& to, Barrier& done, int batch, int head,
                             int tile) {
  load_tile(to.queries, done, p.x.q, tile * kTile, head * kHeadSize, batch);
  load_tile(to.dy, done, p.dy_tiles, tile * kTile, head * kHeadSize, batch);
}

/// Without a mask, `score` is yet to be scaled and `log_sum` is to base 2, which saves
/// instructions.
template <bool Masked>
__device__ float weight_of(const Heads& h, float score, float log_sum) {
  return fast_exp2(Masked ? kLog2E * log_weight(score, log_sum)
                          : fmaf(score, h.log2_scale, -log_sum));
}

template <class T>
__device__ float expectation_of(const Problem& p, const QueryTile<T::kMasked>& own, int query) {
  using Access = WholePacksOf<T::kType>;
  const Heads& h = p.x.heads;
  const int count = query < h.queries ? kPack : 0;
  const int64_t at = (int64_t{own.batch} * h.queries + query) * h.width() + own.head * kHeadSize +
                     threadIdx.x % 4 * kPack;
  const auto products = [&](int64_t i) {
    return load<Access>(p.y, i, count) * load<Access>(p.dy, i, count);
  };
  return sum_of_row(total(products(at) + products(at + kHeadSize / 2)));
}

__device__ void scale(Scores& sums, float factor) {
#pragma unroll
  for (float& value : sums.values) value *= factor;
}

/// For the gradient of a bias.
__device__ void store_dscores(const Problem& p, const QueryTile<true>& own, int key_tile,
                              const Scores& dscores) {
  const Heads& h = p.x.heads;
#pragma unroll
  for (int i = 0; i < Scores::kSize; ++i) {
    const int query = own.query(Scores::side(i));
    const int key = key_tile * kTile + Scores::column(i);
    if (query < h.queries && key < h.keys) {
      p.dscores[(int64_t{own.index} * h.queries + query) * h.keys + key] = dscores[i];
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kWarpgroup,
                                  T::kMasked ? (T::kDropout ? 2 : 3) : (T::kDropout ? 3 : 4))
    query_gradients(const __grid_constant__ Problem p) {
  auto& shared = shared_as<SharedForQueries>();
  const Heads& h = p.x.heads;
  const auto own = open_tile<QueryTile<T::kMasked>>(p.x, shared.barriers);
  if (threadIdx.x == 0) {
    shared.barriers.owned.arrive_and_expect(sizeof shared.owned);
    load_queries(p, shared.owned, shared.barriers.owned, own.batch, own.head, own.tile);
  }
  const auto keys = stream_keys(p.x, own, shared.stages, shared.barriers);
  const uint64_t head_key = T::kDropout ? random_bits(h.key->key, own.index) : 0;

  float log_sum[2];
  float expectation[2];
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int query = own.query(side);
    log_sum[side] =
        query < h.queries ? p.log_sum_exp[int64_t{own.index} * h.queries + query] : INFINITY;
    if constexpr (!T::kMasked) log_sum[side] *= kLog2E;
    expectation[side] = expectation_of<T>(p, own, query);
  }
  QueryTotals& totals = p.totals_of(own.index, own.tile);
  for (int side = 0; side < 2 && threadIdx.x % 4 == 0; ++side) {
    totals.log_sum[Scores::row(side)] = log_sum[side];
    totals.expectation[Scores::row(side)] = expectation[side];
  }

  Scores dqueries{};
  Scores scores{};
  Scores dweights{};
  shared.barriers.owned.wait(0);
  for (int step = 0; step < own.key_tiles; ++step) {
    const KeysAndValues& stage = keys.take(step);
    wgmma_fence(scores, dweights);
    dot_rows<T::kType>(scores, shared.owned.queries, stage.keys);
    dot_rows<T::kType>(dweights, shared.owned.dy, stage.values);
    wgmma_commit();
    wgmma_wait(scores, dweights);

    own.mask(step, scores);
    if constexpr (T::kDropout) {
      for_each_draw<false>(h, head_key, own.tile, own.key_tile(step),
                           [&](int i, bool is_kept) { dweights[i] *= is_kept ? h.kept : 0; });
    }
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int side = Scores::side(i);
      scores[i] =
          weight_of<T::kMasked>(h, scores[i], log_sum[side]) * (dweights[i] - expectation[side]);
    }
    if constexpr (T::kMasked) {
      if (p.dscores) store_dscores(p, own, own.key_tile(step), scores);
    }

    Halves dscores = narrow<T::kType>(scores);
    wgmma_fence(dqueries, dscores);
    add_product<T::kType>(dqueries, dscores, stage.keys);
    wgmma_commit();
    wgmma_wait(dqueries);
    keys.release(step);
  }

  scale(dqueries, h.scale);
  p.dx.q.store_tile<T::kType>(dqueries, shared.owned.queries, own.batch, own.head, own.tile);
}

/// The tile of keys that a block owns. It meets the tiles of one query head of its group after
/// another, from `first_query_tile` on.
template <bool Masked>
struct KeyTile {
  static constexpr bool kMasked = Masked;

  __device__ explicit KeyTile(const AttentionInputs& inputs)
      : x(inputs),
        h(x.heads),
        batch(static_cast<int>(blockIdx.x) / h.key_tiles / h.kv_heads),
        kv_head(static_cast<int>(blockIdx.x) / h.key_tiles % h.kv_heads),
        tile(static_cast<int>(blockIdx.x) % h.key_tiles),
        first_query_tile(h.causal ? tile : 0),
        query_tiles(h.query_tiles - first_query_tile) {
    if constexpr (Masked) {
      const HeadMask<true> any_head{x.problem, x.mask, static_cast<uint32_t>(batch * h.heads)};
      const TokenRange own{tile * kTile, min((tile + 1) * kTile, any_head.keys())};
      TokenRange queries{any_head.first_query(own.first), any_head.queries()};
      if (any_head.has_documents()) {
        queries =
            within_documents(any_head.key_documents(), own, any_head.query_documents(), queries);
      }
      first_query_tile = queries.first_tile();
      query_tiles = queries.tiles();
    }
  }

  // Without groups, these spare a division at every step.
  __device__ int head(int step) const {
    return h.group == 1 ? kv_head : kv_head * h.group + step / query_tiles;
  }
  __device__ int query_tile(int step) const {
    return first_query_tile + (h.group == 1 ? step : step % query_tiles);
  }
  /// Of the query head, through the whole batch.
  __device__ int index(int step) const { return batch * h.heads + head(step); }

  /// As QueryTile's, but rows are keys.
  __device__ void mask(int step, Scores& scores) const {
    if constexpr (Masked) {
      mask_tile<true>({x.problem, x.mask, static_cast<uint32_t>(index(step))}, query_tile(step),
                      tile, h.scale, scores);
    } else if (h.causal && query_tile(step) == tile) {
#pragma unroll
      for (int i = 0; i < Scores::kSize; ++i) {
        if (Scores::row(Scores::side(i)) > Scores::column(i)) scores[i] = -INFINITY;
      }
    }
  }

  const AttentionInputs& x;
  const Heads& h;
  int batch;
  int kv_head;
  int tile;
  int first_query_tile;
  int query_tiles;
};

/// Rows are keys here, and columns are queries.
template <class T>
__global__ void __launch_bounds__(kWarpgroup, T::kMasked ? 2 : 3)
    key_value_gradients(const __grid_constant__ Problem p) {
  auto& shared = shared_as<SharedForKeys>();
  const Heads& h = p.x.heads;
  const auto own = open_tile<KeyTile<T::kMasked>>(p.x, shared.barriers);
  if (threadIdx.x == 0)
    load_keys(p.x, shared.owned, shared.barriers.owned, own.batch, own.kv_head, own.tile);
  const auto load_step = [&](Queries& stage, Barrier& filled, int step) {
    const int tile = own.query_tile(step);
    filled.arrive_and_expect(sizeof stage + sizeof(QueryTotals));
    load_queries(p, stage, filled, own.batch, own.head(step), tile);
    load_bytes(&shared.totals[step % 2], filled, &p.totals_of(own.index(step), tile),
               sizeof(QueryTotals));
  };
  const int steps = h.group * own.query_tiles;
  const DoubleBuffer queries{shared.stages, shared.barriers.filled, steps, load_step};
  const uint64_t key = T::kDropout ? h.key->key : 0;

  Scores dkeys{};
  Scores dvalues{};
  Scores scores{};
  Scores dweights{};
  shared.barriers.owned.wait(0);
  for (int step = 0; step < steps; ++step) {
    const Queries& stage = queries.take(step);
    const QueryTotals& totals = shared.totals[step % 2];
    wgmma_fence(scores, dweights);
    dot_rows<T::kType>(scores, shared.owned.keys, stage.queries);
    dot_rows<T::kType>(dweights, shared.owned.values, stage.dy);
    wgmma_commit();
    wgmma_wait(scores, dweights);

    own.mask(step, scores);
    const auto weigh = [&](int i, bool is_kept) {
      const int query = Scores::column(i);
      const float weight = weight_of<T::kMasked>(h, scores[i], totals.log_sum[query]);
      if constexpr (T::kDropout) dweights[i] *= is_kept ? h.kept : 0;
      scores[i] = is_kept ? weight : 0;
      dweights[i] = weight * (dweights[i] - totals.expectation[query]);
    };
    if constexpr (T::kDropout) {
      for_each_draw<true>(h, random_bits(key, own.index(step)), own.tile, own.query_tile(step),
                          weigh);
    } else {
#pragma unroll
      for (int i = 0; i < Scores::kSize; ++i) weigh(i, true);
    }

    Halves weights = narrow<T::kType>(scores);
    Halves dscores = narrow<T::kType>(dweights);
    wgmma_fence(dkeys, dvalues, weights, dscores);
    add_product<T::kType>(dvalues, weights, stage.dy);
    add_product<T::kType>(dkeys, dscores, stage.queries);
    wgmma_commit();
    wgmma_wait(dkeys, dvalues);
    queries.release(step);
  }

  scale(dkeys, h.scale);
  scale(dvalues, h.kept);
  p.dx.k.store_tile<T::kType>(dkeys, shared.owned.keys, own.batch, own.kv_head, own.tile);
  p.dx.v.store_tile<T::kType>(dvalues, shared.owned.values, own.batch, own.kv_head, own.tile);
}

}  // namespace

int64_t workspace_bytes(const Cuda& /*cuda*/, const OnHopper<AttentionBackward>& args) {
  const AttentionProblem& p = args.pass.problem;
  return p.batch * p.heads * ceil_div(p.queries, kTile) * int64_t{sizeof(QueryTotals)};
}

void run(const Cuda& cuda, const OnHopper<AttentionBackward>& args) {
  const AttentionBackward& pass = args.pass;
  const AttentionProblem& p = pass.problem;
  const Problem problem{.x = AttentionInputs{pass},
                        .dy_tiles = map_heads(p, Part::mixed, pass.dy),
                        .y = pass.y,
                        .dy = pass.dy,
                        .log_sum_exp = pass.log_sum_exp,
                        .totals = reinterpret_cast<QueryTotals*>(cuda.workspace),
                        .dx = {{p, Part::queries, pass.dx.q},
                               {p, Part::keys, pass.dx.k},
                               {p, Part::values, pass.dx.v}},
                        .dscores = static_cast<float*>(pass.dbias)};
  const auto query_blocks = static_cast<unsigned>(p.batch * p.heads * problem.x.heads.query_tiles);
  const auto key_blocks = static_cast<unsigned>(p.batch * p.kv_heads * problem.x.heads.key_tiles);
  specialize(p, [&]<class T>(T /*traits*/) {
    start(cuda, "attention backward, queries", query_gradients<T>,
          {query_blocks, kWarpgroup, sizeof(SharedForQueries)}, problem);
    start(cuda, "attention backward, keys", key_value_gradients<T>,
          {key_blocks, kWarpgroup, sizeof(SharedForKeys)}, problem);
  });
}

}  // namespace hs::kernels
