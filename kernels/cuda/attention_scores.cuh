// Attention's softmax on a Fragment of scores at a time, on any tensor cores.
#pragma once

#include <cfloat>

#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/nonlinearities.cuh"

namespace hs::kernels::cuda {

/// The softmax of a thread's two rows, over the keys so far.
template <bool Masked>
struct RunningSoftmax {
  // Under a mask a whole tile may be hidden, and -infinity less -infinity would be NaN.
  static constexpr float kLowest = Masked ? -FLT_MAX : -INFINITY;
  /// The shift need not be the maximum. It follows only when a weight would pass 2 to this power,
  /// which fp16 still holds, so most steps rescale nothing.
  static constexpr float kHeadroom = 8;

  /// Turns `scores` into weights that are yet to be divided by their sum. `mixed`, which came from
  /// earlier weights, is kept to the same scale. A score times `to_log2` is a logarithm to base 2.
  template <class Scores, class Sums>
  __device__ void advance(float to_log2, Scores& scores, Sums& mixed) {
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

}  // namespace hs::kernels::cuda
