#pragma once

#include <cuda_runtime.h>

namespace hs::kernels::cuda {

/// The hardware's sine is accurate only near 0, so whole turns are taken off first. Two floats hold
/// 2 pi for that, or its rounding would grow with the turns.
__device__ inline float2 cosine_and_sine(float angle) {
  constexpr float kTwoPi = 6.28318548F;
  constexpr float kRestOfTwoPi = -1.74845553e-7F;
  const float turns = rintf(angle * (1 / kTwoPi));
  const float rest = fmaf(-turns, kRestOfTwoPi, fmaf(-turns, kTwoPi, angle));
  return {__cosf(rest), __sinf(rest)};
}

}  // namespace hs::kernels::cuda
