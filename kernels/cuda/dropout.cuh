#pragma once

#include "kernels/cuda/pack.cuh"
#include "kernels/random.h"

namespace hs::kernels::cuda {

/// What the pack at `index` is multiplied by.
__device__ inline Pack mask_at(const DropoutMask& mask, int64_t index) {
  // Where the compiler can see that the index is even, it draws each pair's bits once.
  const int64_t even = index & ~int64_t{1};
  const Pack pairs = generate([&](int i) { return mask(even + i); });
  if (index == even) return pairs;
  return generate([&](int i) { return i + 1 < kPack ? pairs[i + 1] : mask(even + kPack); });
}

}  // namespace hs::kernels::cuda
