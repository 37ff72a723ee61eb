#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include "halfstep/parameters.h"

namespace hs {

/// The name of the first weight with an infinity or a NaN.
inline std::optional<std::string> first_non_finite(const Parameters& parameters) {
  for (const auto& [name, weight] : parameters.all()) {
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (!std::ranges::all_of(weight.to_floats(), is_finite)) return name;
  }
  return std::nullopt;
}

}  // namespace hs
