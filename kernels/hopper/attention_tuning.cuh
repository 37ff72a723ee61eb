// How each of attention's kernels uses a multiprocessor: with as many warpgroups as its registers
// allow. A bias, dropout and wide heads each take more of those.
#pragma once

#include "kernels/hopper/attention_stream.cuh"

namespace hs::kernels::hopper {

template <class T>
constexpr Tuning tune_forward() {
  if (T::kHeadTiles == 4) return {2, 1, 2};
  if (T::kHeadTiles == 2) return T::kBiased || T::kDropout ? Tuning{3, 1, 4} : Tuning{2, 2, 2};
  if (T::kBiased) return {1, T::kDropout ? 3 : 4, 2};
  return {1, T::kDropout ? 4 : 5, 2};
}

template <class T>
constexpr Tuning tune_query_gradients() {
  if (T::kHeadTiles == 4) return {1, 1, 2};
  if (T::kHeadTiles == 2) return {T::kBiased || T::kDropout ? 2 : 3, 1, 3};
  if (T::kBiased) return {1, T::kDropout ? 2 : 3, 2};
  return {1, T::kDropout ? 3 : 4, 2};
}

/// A warpgroup cannot hold both gradients of the widest heads, so two take one each.
template <class T>
constexpr Tuning tune_key_gradients() {
  if (T::kHeadTiles == 4) return {.warpgroups = 2, .blocks = 1, .stages = 2, .threads_read = true};
  return {1, T::kHeadTiles == 2 || T::kBiased ? 2 : 3, 2};
}

template <class T>
inline constexpr Tuning kForwardTuning = tune_forward<T>();
template <class T>
inline constexpr Tuning kQueryTuning = tune_query_gradients<T>();
template <class T>
inline constexpr Tuning kKeyTuning = tune_key_gradients<T>();
template <class T>
inline constexpr Tuning kKeptQueryTuning{2, 2, 3};

}  // namespace hs::kernels::hopper
