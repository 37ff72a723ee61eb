// Attention's forward pass for one tile of queries, whether its keys lie in a tensor or in a cache.
#pragma once

#include "kernels/hopper/attention.cuh"
#include "kernels/hopper/attention_tuning.cuh"

namespace hs::kernels::hopper {

template <class T>
struct ForwardTiles {
  T::Rows queries[kForwardTuning<T>.warpgroups];
  StageRing<KeysAndValues<T>, kForwardTuning<T>.stages> ring;
};

/// A warpgroup's sums, and its step.
template <class T, class OwnTile>
struct ForwardWork {
  __device__ void meet(const KeysAndValues<T>& stage, int step) {
    wgmma_fence(scores);
    dot_rows<T::kType>(scores, queries, stage.keys);
    wgmma_commit();
    wgmma_wait(scores);

    own.mask(step, scores);
    softmax.advance(T::kBiased ? cuda::kLog2E : own.h.log2_scale, scores, mixed);
    if constexpr (T::kDropout) {
      cuda::for_each_draw<false, kTile>(
          own.h.threshold, head_key, own.tile * kTile, own.key_tile(step) * kTile,
          [&](int i, bool is_kept) { scores[i] = is_kept ? scores[i] : 0; });
    }

    Halves weights = narrow<T::kType>(scores);
    wgmma_fence(mixed, weights);
    add_product<T::kType>(mixed, weights, stage.values);
    wgmma_commit();
    wgmma_wait(mixed);
  }

  /// Divides by the weights' sums.
  __device__ void normalize() {
    float factor[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float& sum = softmax.sum[side];
      sum = cuda::sum_of_row(sum);
      if (T::kMasked && sum == 0) {  // it saw no key
        sum = INFINITY;
        softmax.shift[side] = 0;
      }
      factor[side] = own.h.kept * cuda::fast_reciprocal(sum);
    }
#pragma unroll
    for (int i = 0; i < mixed.kSize; ++i) mixed[i] *= factor[mixed.side(i)];
  }

  /// After `normalize`.
  __device__ float log_sum_exp(int side) const {
    return (T::kBiased ? 1 : own.h.scale) * softmax.shift[side] + __logf(softmax.sum[side]);
  }

  const OwnTile& own;
  const T::Rows& queries;
  uint64_t head_key = 0;  // for dropout
  cuda::RunningSoftmax<T::kMasked> softmax{};
  Scores scores{};
  T::Sums mixed{};
};

}  // namespace hs::kernels::hopper
