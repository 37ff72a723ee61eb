// CPU kernels compute in fp32 on runs that fit in the cache, converting on the way in and out.
#pragma once

#include "kernels/kernel.h"

namespace hs::kernels::cpu {

/// Writes `count` elements of `from`, starting at `offset`, to `to` as fp32.
void widen(Input from, int64_t offset, int64_t count, float* to);

/// The same elements: where they are if they are fp32 already, else converted into `scratch`.
inline const float* load(Input from, int64_t offset, int64_t count, float* scratch) {
  if (from.dtype == DType::fp32) return static_cast<const float*>(from.data) + offset;
  widen(from, offset, count, scratch);
  return scratch;
}

/// Does nothing if `to` is absent.
void store(Output to, int64_t offset, int64_t count, const float* values);

}  // namespace hs::kernels::cpu
