#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

enum class Nonlinearity : uint8_t { relu, gelu, gelu_tanh };

/// y = f(x) or, given `dy`, the backward pass y = dy * f'(x).
struct Activate {
  Nonlinearity f;
  Input x;
  Input dy;
  Output y;
  int64_t size;
};

// Exact GELU is x * Phi(x).
inline constexpr float kInvSqrt2 = 0.70710678F;
inline constexpr float kInvSqrt2Pi = 0.39894228F;
// The tanh form, written as x * sigmoid(x * (linear + cubic * x^2)), saturates without a NaN.
inline constexpr float kGeluLinear = 1.59576912F;
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;

void run(const Cpu&, const Activate&);
void run(const Cuda&, const Activate&);

}  // namespace hs::kernels
