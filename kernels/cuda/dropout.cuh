#pragma once

#include "kernels/cuda/pack.cuh"
#include "kernels/random.h"

namespace hs::kernels::cuda {

/// What the pack at `index` is multiplied by.
__device__ inline Pack mask_at(const DropoutMask& mask, int64_t index) {
  constexpr int kPerDraw = DropoutMask::kPerDraw;
  if (index % kPerDraw != 0) return generate([&](int i) { return mask(index + i); });
  return generate(
      [&](int i) { return mask.factor(mask.draw(index + i - i % kPerDraw), i % kPerDraw); });
}

}  // namespace hs::kernels::cuda
