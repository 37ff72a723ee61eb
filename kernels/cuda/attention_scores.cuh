// What attention does to a Fragment of scores between its products, on any tensor cores.
#pragma once

#include <cfloat>

#include "kernels/attention_mask.h"
#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/nonlinearities.cuh"

namespace hs::kernels::cuda {

/// `HeadMask::apply` on the scaled products of a tile that has a real query and a real key. It goes
/// a rule at a time, so that the loads of each are in flight together, and most tiles skip the
/// last.
template <bool RowsAreKeys, int Columns>
__device__ void mask_tile(const HeadMask<true>& mask, int first_query, int first_key, float scale,
                          Fragment<Columns>& scores) {
  using Scores = Fragment<Columns>;
  constexpr int kQueries = RowsAreKeys ? Columns : kFragmentRows;
  constexpr int kKeys = RowsAreKeys ? kFragmentRows : Columns;
  const auto for_each_score = [&](const auto& body) {
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int row = Scores::row(Scores::side(i));
      const int column = Scores::column(i);
      body(scores[i], first_query + (RowsAreKeys ? column : row),
           first_key + (RowsAreKeys ? row : column));
    }
  };
  const int last_query = mask.queries() - 1;
  const int last_key = mask.keys() - 1;

  for_each_score([&](float& score, int /*query*/, int /*key*/) { score *= scale; });
  if (mask.has_bias()) {
    for_each_score([&](float& score, int query, int key) {
      score += mask.bias(min(query, last_query), min(key, last_key));
    });
  }
  if (mask.has_documents()) {
    for_each_score([&](float& score, int query, int key) {
      if (!mask.share_document(min(query, last_query), min(key, last_key))) score = -INFINITY;
    });
  }
  if (!mask.reaches(first_query + kQueries - 1, first_key) ||
      !mask.reaches(first_query, first_key + kKeys - 1)) {
    for_each_score([&](float& score, int query, int key) {
      if (!mask.reaches(query, key)) score = -INFINITY;
    });
  }
}

struct TokenRange {
  __device__ int first_tile(int size = kFragmentRows) const { return first / size; }
  __device__ int tiles(int size = kFragmentRows) const {
    return first < end ? (end - 1) / size + 1 - first_tile(size) : 0;
  }

  int first;
  int end;
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
__device__ inline int warp_min(int value) {
  for (int lanes = kWarp / 2; lanes > 0; lanes /= 2) {
    value = min(value, __shfl_xor_sync(0xFFFFFFFF, value, lanes));
  }
  return value;
}
__device__ inline int warp_max(int value) { return ~warp_min(~value); }
#else
__device__ inline int warp_min(int value) { return __reduce_min_sync(0xFFFFFFFF, value); }
__device__ inline int warp_max(int value) { return __reduce_max_sync(0xFFFFFFFF, value); }
#endif

/// The part of `others` that may share a document with one of `own`, so that packed records cost
/// only their own tiles. Each warp works it out for itself, and all its threads must call it.
__device__ inline TokenRange within_documents(const int32_t* own_documents, TokenRange own,
                                              const int32_t* other_documents, TokenRange others) {
  const int lane = static_cast<int>(threadIdx.x) % 32;
  int lowest = INT32_MAX;
  int highest = INT32_MIN;
  for (int i = own.first + lane; i < own.end; i += 32) {
    lowest = min(lowest, own_documents[i]);
    highest = max(highest, own_documents[i]);
  }
  lowest = warp_min(lowest);
  highest = warp_max(highest);

  TokenRange found{INT32_MAX, 0};
#pragma unroll 8
  for (int i = others.first + lane; i < others.end; i += 32) {
    const int document = other_documents[i];
    if (document >= lowest && document <= highest) found = {min(found.first, i), i + 1};
  }
  return {warp_min(found.first), warp_max(found.end)};
}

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
