#include <cfloat>

#include "kernels/hopper/attention.cuh"
#include "kernels/hopper/attention_tuning.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

struct Problem {
  AttentionInputs x;
  BlockOrder order;
  HeadsOutput y;
  float* log_sum_exp;
};

template <class T>
struct Shared {
  T::Rows queries[kForwardTuning<T>.warpgroups];
  StageRing<KeysAndValues<T>, kForwardTuning<T>.stages> ring;
};

/// The softmax of a thread's two rows, over the keys so far. Its scores are as QueryTile::mask
/// leaves them.
template <bool Masked>
struct RunningSoftmax {
  // Under a mask a whole tile may be hidden, and -infinity less -infinity would be NaN.
  static constexpr float kLowest = Masked ? -FLT_MAX : -INFINITY;
  /// The shift need not be the maximum. It follows only when a weight would pass 2 to this power,
  /// which fp16 still holds, so most steps rescale nothing.
  static constexpr float kHeadroom = 8;

  /// Turns `scores` into weights that are yet to be divided by their sum. `mixed`, which came from
  /// earlier weights, is kept to the same scale.
  template <class Sums>
  __device__ void advance(const Heads& h, Scores& scores, Sums& mixed) {
    const float to_log2 = Masked ? kLog2E : h.log2_scale;
    float highest[2]{shift[0], shift[1]};
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      highest[Scores::side(i)] = fmaxf(highest[Scores::side(i)], scores[i]);
    }
    const float rise = fmaxf(highest[0] - shift[0], highest[1] - shift[1]);
    if (__any_sync(0xFFFFFFFF, rise * to_log2 > kHeadroom)) follow(highest, to_log2, mixed);
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int side = Scores::side(i);
      // A bias may be so large that it must cancel before anything is rounded.
      scores[i] = fast_exp2(Masked ? (scores[i] - shift[side]) * to_log2
                                   : fmaf(scores[i], to_log2, -to_log2 * shift[side]));
      sum[side] += scores[i];
    }
  }

  template <class Sums>
  __device__ void follow(const float (&highest)[2], float to_log2, Sums& mixed) {
    float shrink[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float value = fmaxf(highest[side], __shfl_xor_sync(0xFFFFFFFF, highest[side], 1));
      value = fmaxf(value, __shfl_xor_sync(0xFFFFFFFF, value, 2));
      shrink[side] = fast_exp2((shift[side] - value) * to_log2);
      shift[side] = value;
      sum[side] *= shrink[side];
    }
#pragma unroll
    for (int i = 0; i < Sums::kSize; ++i) mixed[i] *= shrink[Sums::side(i)];
  }

  float shift[2]{kLowest, kLowest};
  float sum[2]{};  // of this thread's columns
};

/// A warpgroup's sums, and its step.
template <class T>
struct Work {
  using OwnTile = QueryTile<T::kMasked, kForwardTuning<T>.warpgroups>;

  __device__ void meet(const KeysAndValues<T>& stage, int step) {
    wgmma_fence(scores);
    dot_rows<T::kType>(scores, queries, stage.keys);
    wgmma_commit();
    wgmma_wait(scores);

    own.mask(step, scores);
    softmax.advance(own.h, scores, mixed);
    if constexpr (T::kDropout) {
      for_each_draw<false>(own.h, head_key, own.tile, own.key_tile(step),
                           [&](int i, bool is_kept) { scores[i] = is_kept ? scores[i] : 0; });
    }

    Halves weights = narrow<T::kType>(scores);
    wgmma_fence(mixed, weights);
    add_product<T::kType>(mixed, weights, stage.values);
    wgmma_commit();
    wgmma_wait(mixed);
  }

  /// Divides by the weights' sums, and writes their logarithms.
  __device__ void normalize(float* log_sum_exp) {
    const Heads& h = own.h;
    float factor[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float sum = sum_of_row(softmax.sum[side]);
      if (T::kMasked && sum == 0) sum = INFINITY;  // it saw no key
      factor[side] = h.kept * fast_reciprocal(sum);
      if (threadIdx.x % 4 == 0 && own.query(side) < h.queries) {
        log_sum_exp[int64_t{own.index} * h.queries + own.query(side)] =
            (T::kMasked ? 1 : h.scale) * softmax.shift[side] + __logf(sum);
      }
    }
#pragma unroll
    for (int i = 0; i < mixed.kSize; ++i) mixed[i] *= factor[mixed.side(i)];
  }

  const OwnTile& own;
  const T::Rows& queries;
  uint64_t head_key;
  RunningSoftmax<T::kMasked> softmax{};
  Scores scores{};
  T::Sums mixed{};
};

template <class T>
__global__ void __launch_bounds__(kForwardTuning<T>.threads(), kForwardTuning<T>.blocks)
    attend(const __grid_constant__ Problem p) {
  constexpr Tuning kTuning = kForwardTuning<T>;
  auto& shared = shared_as<Shared<T>>();
  const auto own = open_tile<typename Work<T>::OwnTile>(p.x, shared.ring, kTuning, p.order);
  auto& queries = shared.queries[own.warpgroup];
  if (leads_warpgroup()) {
    shared.ring.owned.arrive_and_expect(sizeof queries);
    load_head(queries, shared.ring.owned, p.x.q, own.batch, own.head, own.tile);
  }
  const auto keys = stream_keys(p.x, own, shared.ring, kTuning);
  const uint64_t head_key = T::kDropout ? random_bits(own.h.key->key, own.index) : 0;

  shared.ring.owned.wait(0);
  Work<T> work{own, queries, head_key};
  keys.for_each(own.steps,
                [&](const KeysAndValues<T>& stage, int step) { work.meet(stage, step); });
  work.normalize(p.log_sum_exp);
  p.y.store<T::kType>(work.mixed, queries[0], own.batch, own.head, own.tile);
}

}  // namespace

bool runs_on_hopper(const Cuda& cuda, const AttentionProblem& problem) {
  return cuda.is_hopper && is_half(problem.dtype) && problem.head_size % kPack == 0 &&
         problem.head_size >= kTile / 2 && problem.head_size <= 2 * kTile &&
         can_map(nullptr, problem.batch * problem.queries, problem.query_stride) &&
         can_map(nullptr, problem.batch * problem.keys, problem.key_stride);
}

void run(const Cuda& cuda, const OnHopper<AttentionForward>& args) {
  const AttentionForward& pass = args.pass;
  const AttentionProblem& p = pass.problem;
  specialize(p, [&]<class T>(T /*traits*/) {
    constexpr Tuning kTuning = kForwardTuning<T>;
    const Problem problem{AttentionInputs{pass},
                          order_of_queries(cuda, p, kTuning),
                          {p, Part::mixed, pass.y},
                          pass.log_sum_exp};
    start(cuda, "attention", attend<T>,
          {problem.order.blocks(), kTuning.threads(), sizeof(Shared<T>)}, problem);
  });
}

}  // namespace hs::kernels
