#include <cfloat>

#include "kernels/hopper/attention.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

struct Problem {
  AttentionInputs x;
  HeadsOutput y;
  float* log_sum_exp;
};

struct Shared {
  Tile queries;
  KeysAndValues stages[2];
  AttentionBarriers barriers;
};

/// The softmax of a thread's two rows, over the keys so far. Its scores are as QueryTile::mask
/// leaves them.
template <bool Masked>
struct RunningSoftmax {
  // Under a mask a whole tile may be hidden, and -infinity less -infinity would be NaN.
  static constexpr float kLowest = Masked ? -FLT_MAX : -INFINITY;

  /// Turns `scores` into weights that are yet to be divided by their sum, and rescales `mixed`,
  /// which came from earlier weights, to match.
  __device__ void advance(const Heads& h, Scores& scores, Scores& mixed) {
    const float to_log2 = Masked ? kLog2E : h.log2_scale;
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
      shrink[side] = fast_exp2((maximum[side] - value) * to_log2);
      maximum[side] = value;
      sum[side] *= shrink[side];
    }
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int side = Scores::side(i);
      // A bias may be so large that it must cancel before anything is rounded.
      scores[i] = fast_exp2(Masked ? (scores[i] - maximum[side]) * to_log2
                                   : fmaf(scores[i], to_log2, -to_log2 * maximum[side]));
      sum[side] += scores[i];
      mixed[i] *= shrink[side];
    }
  }

  float maximum[2]{kLowest, kLowest};
  float sum[2]{};  // of this thread's columns
};

template <class T>
__global__ void __launch_bounds__(kWarpgroup, T::kMasked ? 3 : 4)
    attend(const __grid_constant__ Problem p) {
  auto& shared = shared_as<Shared>();
  const Heads& h = p.x.heads;
  const auto own = open_tile<QueryTile<T::kMasked>>(p.x, shared.barriers);
  if (threadIdx.x == 0) {
    shared.barriers.owned.arrive_and_expect(sizeof(Tile));
    load_tile(shared.queries, shared.barriers.owned, p.x.q, own.tile * kTile, own.head * kHeadSize,
              own.batch);
  }
  const auto keys = stream_keys(p.x, own, shared.stages, shared.barriers);
  const uint64_t head_key = T::kDropout ? random_bits(h.key->key, own.index) : 0;

  RunningSoftmax<T::kMasked> softmax;
  Scores mixed{};
  Scores scores{};
  shared.barriers.owned.wait(0);
  for (int step = 0; step < own.key_tiles; ++step) {
    const KeysAndValues& stage = keys.take(step);
    wgmma_fence(scores);
    dot_rows<T::kType>(scores, shared.queries, stage.keys);
    wgmma_commit();
    wgmma_wait(scores);

    own.mask(step, scores);
    softmax.advance(h, scores, mixed);
    if constexpr (T::kDropout) {
      for_each_draw<false>(h, head_key, own.tile, own.key_tile(step),
                           [&](int i, bool is_kept) { scores[i] = is_kept ? scores[i] : 0; });
    }

    Halves weights = narrow<T::kType>(scores);
    wgmma_fence(mixed, weights);
    add_product<T::kType>(mixed, weights, stage.values);
    wgmma_commit();
    wgmma_wait(mixed);
    keys.release(step);
  }

  float factor[2];
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    float sum = sum_of_row(softmax.sum[side]);
    if (T::kMasked && sum == 0) sum = INFINITY;  // it saw no key
    factor[side] = h.kept * fast_reciprocal(sum);
    if (threadIdx.x % 4 == 0 && own.query(side) < h.queries) {
      p.log_sum_exp[int64_t{own.index} * h.queries + own.query(side)] =
          (T::kMasked ? 1 : h.scale) * softmax.maximum[side] + __logf(sum);
    }
  }
#pragma unroll
  for (int i = 0; i < Scores::kSize; ++i) mixed[i] *= factor[Scores::side(i)];
  p.y.store_tile<T::kType>(mixed, shared.queries, own.batch, own.head, own.tile);
}

}  // namespace

bool runs_on_hopper(const Cuda& cuda, const AttentionProblem& problem) {
  return cuda.is_hopper && is_half(problem.dtype) && problem.head_size == kHeadSize &&
         can_map(nullptr, problem.batch * problem.queries, problem.query_stride) &&
         can_map(nullptr, problem.batch * problem.keys, problem.key_stride);
}

void run(const Cuda& cuda, const OnHopper<AttentionForward>& args) {
  const AttentionForward& pass = args.pass;
  const AttentionProblem& p = pass.problem;
  const Problem problem{AttentionInputs{pass}, {p, Part::mixed, pass.y}, pass.log_sum_exp};
  const auto blocks = static_cast<unsigned>(p.batch * p.heads * problem.x.heads.query_tiles);
  specialize(p, [&]<class T>(T /*traits*/) {
    start(cuda, "attention", attend<T>, {blocks, kWarpgroup, sizeof(Shared)}, problem);
  });
}

}  // namespace hs::kernels
