#pragma once

#include "kernels/cuda/nonlinearities.cuh"
#include "kernels/glu.h"

namespace hs::kernels::cuda {

__device__ inline Tangent gate_at(GateFunction f, float x) {
  const float sigmoid =
      fast_reciprocal(1 + fast_exp2(x * (-kLog2E * f.linear - kLog2E * f.cubic * x * x)));
  const float value = x * sigmoid;
  const float saturation = value - value * sigmoid;  // zero long before the cubic could overflow
  return {value, sigmoid + saturation * f.linear + saturation * (3 * f.cubic) * x * x};
}

}  // namespace hs::kernels::cuda
