#pragma once

#include <Eigen/Core>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels::cpu {

using Array = Eigen::Map<Eigen::ArrayXf>;
using ConstArray = Eigen::Map<const Eigen::ArrayXf>;

inline ConstArray load_array(Input from, int64_t offset, int64_t count, float* scratch) {
  return {load(from, offset, count, scratch), count};
}

/// values = exp(values). Eigen's exp ends in slow denormals where this gives zero.
inline void exponentiate(Array values) {
  constexpr float kUnderflow = -87.0F;
  constexpr float kSmallest = 1.7e-38F;  // just over exp(kUnderflow)
  for (float& value : values) value = value < kUnderflow ? kUnderflow : value;
  values = values.exp();
  for (float& value : values) value = value < kSmallest ? 0 : value;
}

/// Writes exp(x - maximum) to `to`, which may be `x`, and returns the maximum.
template <class Values>
float shifted_exp(const Values& x, Array to) {
  const float maximum = x.maxCoeff();
  to = x - maximum;
  exponentiate(to);
  return maximum;
}

}  // namespace hs::kernels::cpu
