#pragma once

#include "kernels/activation.h"
#include "kernels/cpu/vectors.h"

namespace hs::kernels::cpu {

/// The g(x) of a GELU, which is x * g(x), and its derivative.
struct Gate {
  float value;
  float derivative;
};

/// The normal distribution, from Abramowitz and Stegun's formula 7.1.26 for erfc. It is within
/// 1e-7, and shares its exponential with the derivative.
[[gnu::always_inline]] inline Gate normal_gate(float x) {
  const float bell = exponential(-0.5F * x * x);
  const float t = 1 / (1 + 0.3275911F * kInvSqrt2 * std::abs(x));
  const float high = 1.421413741F + t * (-1.453152027F + t * 1.061405429F);
  const float tail = 0.5F * bell * t * (0.254829592F + t * (-0.284496736F + t * high));
  return {x < 0 ? tail : 1 - tail, kInvSqrt2Pi * bell};
}

}  // namespace hs::kernels::cpu
