// CPU kernels compute in fp32 on runs that fit in the cache, converting on the way in and out.
#pragma once

#include <bit>

#include "kernels/kernel.h"

namespace hs::kernels::cpu {

/// bf16 is the upper half of fp32.
inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

/// Writes `count` elements of `from`, starting at `offset`, to `to` as fp32.
void widen(Input from, int64_t offset, int64_t count, float* to);

/// The same elements: where they are if they are fp32 already, else converted into `scratch`.
inline const float* load(Input from, int64_t offset, int64_t count, float* scratch) {
  if (from.dtype == DType::fp32) return static_cast<const float*>(from.data) + offset;
  widen(from, offset, count, scratch);
  return scratch;
}

/// A norm's `weight` plus `offset`.
inline const float* load_gains(Input weight, float offset, int64_t count, float* scratch) {
  const float* weights = load(weight, 0, count, scratch);
  if (offset == 0) return weights;
  for (int64_t i = 0; i < count; ++i) scratch[i] = weights[i] + offset;
  return scratch;
}

/// How far ahead of its loads a walk over the rows of a matrix prefetches.
inline constexpr int64_t kRowsAhead = 8;

/// Starts to bring elements into the cache, where their pattern is beyond the processor's guessing.
/// GCC drops the calls to a function that only prefetches, unless it is inlined at once.
[[gnu::always_inline]] inline void prefetch(Input from, int64_t offset, int64_t count) {
  constexpr int64_t kCacheLine = 64;
  const auto* first = static_cast<const std::byte*>(advance(from, offset).data);
  for (int64_t done = 0; done < count * size_of(from.dtype); done += kCacheLine) {
    __builtin_prefetch(first + done);
  }
}

/// Does nothing if `to` is absent.
void store(Output to, int64_t offset, int64_t count, const float* values);

}  // namespace hs::kernels::cpu
