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

/// A warpgroup's sums, and its step.
template <class T>
struct Work {
  using OwnTile = QueryTile<T, kForwardTuning<T>.warpgroups>;

  __device__ void meet(const KeysAndValues<T>& stage, int step) {
    wgmma_fence(scores);
    dot_rows<T::kType>(scores, queries, stage.keys);
    wgmma_commit();
    wgmma_wait(scores);

    own.mask(step, scores);
    softmax.advance(T::kBiased ? kLog2E : own.h.log2_scale, scores, mixed);
    if constexpr (T::kDropout) {
      for_each_draw<false, kTile>(
          own.h.threshold, head_key, own.tile * kTile, own.key_tile(step) * kTile,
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
      if (T::kMasked && sum == 0) {  // it saw no key
        sum = INFINITY;
        softmax.shift[side] = 0;
      }
      factor[side] = h.kept * fast_reciprocal(sum);
      if (threadIdx.x % 4 == 0 && own.query(side) < h.queries) {
        log_sum_exp[int64_t{own.index} * h.queries + own.query(side)] =
            (T::kBiased ? 1 : h.scale) * softmax.shift[side] + __logf(sum);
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

void hopper::start_attention_forward(const Cuda& cuda, const AttentionForward& pass) {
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
