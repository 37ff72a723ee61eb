#include "kernels/hopper/attention.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

struct Problem {
  CUtensorMap qkv;
  Heads heads;
  uint16_t* y;
  float* log_sum_exp;
};

struct Shared {
  Tile queries;
  KeysAndValues stages[2];
  AttentionBarriers barriers;
};

/// The softmax of a thread's two rows, over the keys so far.
struct RunningSoftmax {
  /// Turns `scores` into weights that are yet to be divided by their sum, and rescales `mixed`,
  /// which came from earlier weights, to match.
  __device__ void advance(Scores& scores, Scores& mixed) {
    float highest[2]{maximum[0], maximum[1]};
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      highest[Scores::side(i)] = fmaxf(highest[Scores::side(i)], scores[i]);
    }
    float shrink[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float& value = highest[side];
      value = fmaxf(value, __shfl_xor_sync(0xFFFFFFFF, value, 1));
      value = fmaxf(value, __shfl_xor_sync(0xFFFFFFFF, value, 2));
      shrink[side] = fast_exp2((maximum[side] - value) * kLog2Scale);
      maximum[side] = value;
      sum[side] *= shrink[side];
    }
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int side = Scores::side(i);
      scores[i] = fast_exp2(fmaf(scores[i], kLog2Scale, -kLog2Scale * maximum[side]));
      sum[side] += scores[i];
      mixed[i] *= shrink[side];
    }
  }

  float maximum[2]{-INFINITY, -INFINITY};
  float sum[2]{};  // of this thread's columns
};

template <DType Type, bool Dropout>
__global__ void __launch_bounds__(kWarpgroup, 4) attend(const __grid_constant__ Problem p) {
  auto& shared = shared_as<Shared>();
  const Heads& h = p.heads;
  const QueryTile own{h};
  shared.barriers.open(p.qkv);
  if (threadIdx.x == 0) {
    shared.barriers.owned.arrive_and_expect(sizeof(Tile));
    load_tile(shared.queries, shared.barriers.owned, p.qkv, own.tile * kTile, own.head * kTile,
              own.batch);
  }
  const auto stream = stream_keys(h, own, p.qkv, shared.stages, shared.barriers);
  const uint64_t head_key = Dropout ? random_bits(h.key->key, own.index) : 0;

  RunningSoftmax softmax;
  Scores mixed{};
  Scores scores{};
  shared.barriers.owned.wait(0);
  for (int turn = 0; turn < own.key_tiles; ++turn) {
    const KeysAndValues& stage = stream.take(turn);
    begin_products(scores);
    dot_rows<Type>(scores, shared.queries, stage.keys);
    end_products();
    await_products(scores);

    own.mask(h, turn, scores);
    softmax.advance(scores, mixed);
    if constexpr (Dropout) {
      for_each_draw<false>(h, head_key, own.tile, turn,
                           [&](int i, bool is_kept) { scores[i] = is_kept ? scores[i] : 0; });
    }
    Halves weights = narrow<Type>(scores);
    begin_products(mixed, weights);
    add_product<Type>(mixed, weights, stage.values);
    end_products();
    await_products(mixed);
    stream.release(turn);
  }

  float factor[2];
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const float sum = sum_of_row(softmax.sum[side]);
    factor[side] = h.kept * fast_reciprocal(sum);
    if (threadIdx.x % 4 == 0 && own.query(side) < h.length) {
      p.log_sum_exp[int64_t{own.index} * h.length + own.query(side)] =
          kScale * softmax.maximum[side] + __logf(sum);
    }
  }
#pragma unroll
  for (int i = 0; i < Scores::kSize; ++i) mixed[i] *= factor[Scores::side(i)];
  store_tile<Type>(h, mixed, shared.queries,
                   p.y + int64_t{own.batch} * h.length * h.width() + own.head * kTile, h.width(),
                   own.tile);
}

}  // namespace

bool runs_on_hopper(const Cuda& cuda, const AttentionProblem& problem) {
  return cuda.is_hopper && is_half(problem.dtype) && problem.head_size == kTile &&
         can_map(nullptr, problem.tokens(), problem.packed_width());
}

void run(const Cuda& cuda, const OnHopper<AttentionForward>& args) {
  const AttentionForward& pass = args.pass;
  const AttentionProblem& p = pass.problem;
  const Problem problem{map_tiles(pass.qkv.data, p.length, p.packed_width(), p.batch),
                        {p, pass.key},
                        static_cast<uint16_t*>(pass.y.data),
                        pass.log_sum_exp};
  const auto blocks = static_cast<unsigned>(p.batch * p.heads * problem.heads.tiles);
  specialize(p, [&]<DType Type, bool Dropout>() {
    start(cuda, "attention", attend<Type, Dropout>, {blocks, kWarpgroup, sizeof(Shared)}, problem);
  });
}

}  // namespace hs::kernels
