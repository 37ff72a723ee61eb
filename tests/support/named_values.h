#pragma once

#include <cmath>
#include <numeric>
#include <string>

#include "halfstep/tensor.h"

namespace hs::test {

/// Values that are a formula of a tensor's name, so that transformers can be given the same.
inline Tensor named_values(const Context& context, const std::string& name, const Shape& shape) {
  const Tensor tensor = Tensor::zeros(context, shape);
  std::vector<float> values(tensor.size());
  const double phase = std::accumulate(name.begin(), name.end(), 0.0);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(0.7 * std::sin((0.37 * static_cast<double>(i * i)) + phase));
  }
  return Tensor::from_floats(context, shape, values);
}

}  // namespace hs::test
