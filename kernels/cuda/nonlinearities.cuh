// Each gives its value and its derivative together, since they share most of their arithmetic. The
// compiler drops whichever a kernel does not use.
#pragma once

#include "kernels/activation.h"

namespace hs::kernels::cuda {

struct Tangent {
  float value;
  float derivative;
};

/// 2^x in one instruction: results too small for a normal float are 0.
__device__ inline float fast_exp2(float x) {
  float y = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline float fast_reciprocal(float x) {
  float y = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

inline constexpr float kLog2E = 1.44269504F;

struct Relu {
  __device__ static Tangent at(float x) { return x <= 0 ? Tangent{0, 0} : Tangent{x, 1}; }
};

/// The normal tail is formula 26.2.17 of Abramowitz and Stegun. It is within 7.5e-8, as near as
/// 1 + erf gets in fp32, and it reuses the density that the derivative needs.
struct Normal {
  __device__ explicit Normal(float x) {
    constexpr float kLog2InvSqrt2Pi = -1.32574806F;
    density = fast_exp2(kLog2InvSqrt2Pi - 0.5F * kLog2E * (x * x));
    const float t = fast_reciprocal(1 + 0.2316419F * fabsf(x));
    const float series =
        0.31938153F +
        t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F)));
    tail_over_density = t * series;
    tail = density * t * series;
    below = x < 0 ? tail : 1 - tail;
  }

  float density;
  float tail_over_density;
  float tail;
  float below;
};

struct Gelu {
  __device__ static Tangent at(float x) {
    const Normal normal{x};
    return {x * normal.below, normal.below + x * normal.density};
  }
};

struct GeluTanh {
  __device__ static Tangent at(float x) {
    const float square = fminf(x * x, 0x1p100F);  // finite, so that 0 times it is 0
    const float gate =
        fast_reciprocal(1 + fast_exp2(x * (-kLog2E * kGeluLinear - kLog2E * kGeluCubic * square)));
    const float value = x * gate;
    const float saturation = value - value * gate;
    return {value, gate + saturation * (kGeluLinear + 3 * kGeluCubic * square)};
  }
};

}  // namespace hs::kernels::cuda
