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
  float log2_sum[kTile];     // infinite past the end, which makes those weights 0
  float expectation[kTile];  // of the weights' gradients: y . dy
};

struct Problem {
  CUtensorMap qkv;
  CUtensorMap dy_tiles;
  Heads heads;
  Input y;
  Input dy;
  const float* log_sum_exp;
  QueryTotals* totals;
  uint16_t* dqkv;

  __device__ QueryTotals& totals_of(int64_t head, int tile) const {
    return totals[head * heads.tiles + tile];
  }

  __device__ uint16_t* gradient_at(int batch, int column) const {
    return dqkv + int64_t{batch} * heads.length * heads.packed_width() + column;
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
  load_tile(to.queries, done, p.qkv, tile * kTile, head * kTile, batch);
  load_tile(to.dy, done, p.dy_tiles, tile * kTile, head * kTile, batch);
}

template <DType Type>
__device__ float expectation_of(const Problem& p, const QueryTile& own, int query) {
  using Access = WholePacksOf<Type>;
  const Heads& h = p.heads;
  const int count = query < h.length ? kPack : 0;
  const int64_t at = (int64_t{own.batch} * h.length + query) * h.width() + own.head * kTile +
                     threadIdx.x % 4 * kPack;
  const auto products = [&](int64_t i) {
    return load<Access>(p.y, i, count) * load<Access>(p.dy, i, count);
  };
  return sum_of_row(total(products(at) + products(at + kTile / 2)));
}

__device__ void scale(Scores& sums, float factor) {
#pragma unroll
  for (float& value : sums.values) value *= factor;
}

template <DType Type, bool Dropout>
__global__ void __launch_bounds__(kWarpgroup, Dropout ? 3 : 4)
    query_gradients(const __grid_constant__ Problem p) {
  auto& shared = shared_as<SharedForQueries>();
  const Heads& h = p.heads;
  const QueryTile own{h};
  shared.barriers.open(p.qkv);
  if (threadIdx.x == 0) {
    shared.barriers.owned.arrive_and_expect(sizeof shared.owned);
    load_queries(p, shared.owned, shared.barriers.owned, own.batch, own.head, own.tile);
  }
  const auto stream = stream_keys(h, own, p.qkv, shared.stages, shared.barriers);
  const uint64_t head_key = Dropout ? random_bits(h.key->key, own.index) : 0;

  float log2_sum[2];
  float expectation[2];
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int query = own.query(side);
    log2_sum[side] =
        query < h.length ? kLog2E * p.log_sum_exp[int64_t{own.index} * h.length + query] : INFINITY;
    expectation[side] = expectation_of<Type>(p, own, query);
  }
  QueryTotals& totals = p.totals_of(own.index, own.tile);
  for (int side = 0; side < 2 && threadIdx.x % 4 == 0; ++side) {
    totals.log2_sum[Scores::row(side)] = log2_sum[side];
    totals.expectation[Scores::row(side)] = expectation[side];
  }

  Scores dqueries{};
  Scores scores{};
  Scores dweights{};
  shared.barriers.owned.wait(0);
  for (int turn = 0; turn < own.key_tiles; ++turn) {
    const KeysAndValues& stage = stream.take(turn);
    begin_products(scores, dweights);
    dot_rows<Type>(scores, shared.owned.queries, stage.keys);
    dot_rows<Type>(dweights, shared.owned.dy, stage.values);
    end_products();
    await_products(scores, dweights);

    own.mask(h, turn, scores);
    if constexpr (Dropout) {
      for_each_draw<false>(h, head_key, own.tile, turn,
                           [&](int i, bool is_kept) { dweights[i] *= is_kept ? h.kept : 0; });
    }
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int side = Scores::side(i);
      scores[i] = fast_exp2(fmaf(scores[i], kLog2Scale, -log2_sum[side])) *
                  (dweights[i] - expectation[side]);
    }
    Halves dscores = narrow<Type>(scores);
    begin_products(dqueries, dscores);
    add_product<Type>(dqueries, dscores, stage.keys);
    end_products();
    await_products(dqueries);
    stream.release(turn);
  }
  scale(dqueries, kScale);
  store_tile<Type>(h, dqueries, shared.owned.queries, p.gradient_at(own.batch, own.head * kTile),
                   h.packed_width(), own.tile);
}

/// The tile of keys that a block owns. It meets the tiles of each query head of its group in turn.
struct KeyTile {
  __device__ explicit KeyTile(const Heads& h)
      : batch(static_cast<int>(blockIdx.x) / h.tiles / h.kv_heads),
        kv_head(static_cast<int>(blockIdx.x) / h.tiles % h.kv_heads),
        tile(static_cast<int>(blockIdx.x) % h.tiles),
        query_tiles(h.causal ? h.tiles - tile : h.tiles) {}

  // Without groups, these spare a division at every turn.
  __device__ int head(const Heads& h, int turn) const {
    return h.group == 1 ? kv_head : kv_head * h.group + turn / query_tiles;
  }
  __device__ int query_tile(const Heads& h, int turn) const {
    return h.tiles - query_tiles + (h.group == 1 ? turn : turn % query_tiles);
  }
  /// Of the query head, through the whole batch.
  __device__ int index(const Heads& h, int turn) const { return batch * h.heads + head(h, turn); }

  __device__ void mask(const Heads& h, int turn, Scores& scores) const {
    if (!h.causal || query_tile(h, turn) != tile) return;
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      if (Scores::row(Scores::side(i)) > Scores::column(i)) scores[i] = -INFINITY;
    }
  }

  int batch;
  int kv_head;
  int tile;
  int query_tiles;
};

/// Rows are keys here, and columns are queries.
template <DType Type, bool Dropout>
__global__ void __launch_bounds__(kWarpgroup, 3)
    key_value_gradients(const __grid_constant__ Problem p) {
  auto& shared = shared_as<SharedForKeys>();
  const Heads& h = p.heads;
  const KeyTile own{h};
  shared.barriers.open(p.qkv);
  if (threadIdx.x == 0) {
    Barrier& done = shared.barriers.owned;
    done.arrive_and_expect(sizeof shared.owned);
    load_tile(shared.owned.keys, done, p.qkv, own.tile * kTile, h.key_column(own.kv_head),
              own.batch);
    load_tile(shared.owned.values, done, p.qkv, own.tile * kTile, h.value_column(own.kv_head),
              own.batch);
  }
  const auto load_turn = [&](Queries& stage, Barrier& filled, int turn) {
    const int tile = own.query_tile(h, turn);
    filled.arrive_and_expect(sizeof stage + sizeof(QueryTotals));
    load_queries(p, stage, filled, own.batch, own.head(h, turn), tile);
    load_bytes(&shared.totals[turn % 2], filled, &p.totals_of(own.index(h, turn), tile),
               sizeof(QueryTotals));
  };
  const int turns = h.group * own.query_tiles;
  const Stream stream{shared.stages, shared.barriers.filled, turns, load_turn};
  const uint64_t key = Dropout ? h.key->key : 0;

  Scores dkeys{};
  Scores dvalues{};
  Scores scores{};
  Scores dweights{};
  shared.barriers.owned.wait(0);
  for (int turn = 0; turn < turns; ++turn) {
    const Queries& stage = stream.take(turn);
    const QueryTotals& totals = shared.totals[turn % 2];
    begin_products(scores, dweights);
    dot_rows<Type>(scores, shared.owned.keys, stage.queries);
    dot_rows<Type>(dweights, shared.owned.values, stage.dy);
    end_products();
    await_products(scores, dweights);

    own.mask(h, turn, scores);
    const auto weigh = [&](int i, bool is_kept) {
      const int query = Scores::column(i);
      const float weight = fast_exp2(fmaf(scores[i], kLog2Scale, -totals.log2_sum[query]));
      if constexpr (Dropout) dweights[i] *= is_kept ? h.kept : 0;
      scores[i] = is_kept ? weight : 0;
      dweights[i] = weight * (dweights[i] - totals.expectation[query]);
    };
    if constexpr (Dropout) {
      for_each_draw<true>(h, random_bits(key, own.index(h, turn)), own.tile,
                          own.query_tile(h, turn), weigh);
    } else {
#pragma unroll
      for (int i = 0; i < Scores::kSize; ++i) weigh(i, true);
    }
    Halves weights = narrow<Type>(scores);
    Halves dscores = narrow<Type>(dweights);
    begin_products(dkeys, dvalues, weights, dscores);
    add_product<Type>(dvalues, weights, stage.dy);
    add_product<Type>(dkeys, dscores, stage.queries);
    end_products();
    await_products(dkeys, dvalues);
    stream.release(turn);
  }
  scale(dkeys, kScale);
  scale(dvalues, h.kept);
  store_tile<Type>(h, dkeys, shared.owned.keys, p.gradient_at(own.batch, h.key_column(own.kv_head)),
                   h.packed_width(), own.tile);
  store_tile<Type>(h, dvalues, shared.owned.values,
                   p.gradient_at(own.batch, h.value_column(own.kv_head)), h.packed_width(),
                   own.tile);
}

}  // namespace

int64_t workspace_bytes(const Cuda& /*cuda*/, const OnHopper<AttentionBackward>& args) {
  const AttentionProblem& p = args.pass.problem;
  return p.batch * p.heads * ceil_div(p.length, kTile) * int64_t{sizeof(QueryTotals)};
}

void run(const Cuda& cuda, const OnHopper<AttentionBackward>& args) {
  const AttentionBackward& pass = args.pass;
  const AttentionProblem& p = pass.problem;
  const Problem problem{.qkv = map_tiles(pass.qkv.data, p.length, p.packed_width(), p.batch),
                        .dy_tiles = map_tiles(pass.dy.data, p.length, p.width(), p.batch),
                        .heads = {p, pass.key},
                        .y = pass.y,
                        .dy = pass.dy,
                        .log_sum_exp = pass.log_sum_exp,
                        .totals = reinterpret_cast<QueryTotals*>(cuda.workspace),
                        .dqkv = static_cast<uint16_t*>(pass.dqkv.data)};
  const auto blocks = [&](int64_t heads) {
    return static_cast<unsigned>(p.batch * heads * problem.heads.tiles);
  };
  specialize(p, [&]<DType Type, bool Dropout>() {
    start(cuda, "attention backward, queries", query_gradients<Type, Dropout>,
          {blocks(p.heads), kWarpgroup, sizeof(SharedForQueries)}, problem);
    start(cuda, "attention backward, keys", key_value_gradients<Type, Dropout>,
          {blocks(p.kv_heads), kWarpgroup, sizeof(SharedForKeys)}, problem);
  });
}

}  // namespace hs::kernels
