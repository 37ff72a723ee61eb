// How each of attention's kernels uses a multiprocessor. Masks and dropout take registers, which
// leaves room for fewer warpgroups.
#pragma once

#include "kernels/hopper/attention_stream.cuh"

#ifndef F1
#define F1 2, 2, 4, false, true
#define Q1 2, 2, 4, false, false
#define K1 1, 3, 3, false, false
#define F2 2, 1, 4, true, true
#define Q2 2, 1, 4, false, true
#define K2 2, 1, 4, false, false
#endif

namespace hs::kernels::hopper {

template <class T>
constexpr Tuning tune_forward() {
  if (T::kHeadTiles == 2) return T::kMasked ? Tuning{2, 1, 4, false, false} : Tuning{F2};
  if (T::kMasked) return {1, 3, 3, false, false};
  return T::kDropout ? Tuning{2, 2, 4, false, false} : Tuning{F1};
}

template <class T>
constexpr Tuning tune_query_gradients() {
  if (T::kHeadTiles == 2)
    return T::kMasked || T::kDropout ? Tuning{2, 1, 4, false, false} : Tuning{Q2};
  if (T::kMasked) return {1, T::kDropout ? 2 : 3, 3, false, false};
  return T::kDropout ? Tuning{1, 3, 3, false, false} : Tuning{Q1};
}

template <class T>
constexpr Tuning tune_key_gradients() {
  if (T::kHeadTiles == 2)
    return T::kMasked || T::kDropout ? Tuning{2, 1, 4, false, false} : Tuning{K2};
  if (T::kMasked) return {1, 2, 3, false, false};
  return T::kDropout ? Tuning{1, 3, 3, false, false} : Tuning{K1};
}

template <class T>
inline constexpr Tuning kForwardTuning = tune_forward<T>();
template <class T>
inline constexpr Tuning kQueryTuning = tune_query_gradients<T>();
template <class T>
inline constexpr Tuning kKeyTuning = tune_key_gradients<T>();

}  // namespace hs::kernels::hopper
