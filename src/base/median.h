#pragma once

#include <algorithm>
#include <vector>

namespace hs {

/// The upper one, for an even count. `values` must not be empty.
inline double median_of(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace hs
