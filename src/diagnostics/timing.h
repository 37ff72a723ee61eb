#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "halfstep/context.h"

namespace hs {

/// Seconds a call, over several timed blocks.
struct Timing {
  double median = 0;
  double fastest = 0;
  double slowest = 0;
};

/// Warms `work` up, then times seven blocks of calls that together take about `seconds`. The clock
/// is read only with the device idle, so work that is merely started does not pass for done.
Timing time_calls(const Context& context, const std::function<void()>& work, double seconds);

/// The upper one, for an even count. `values` must not be empty.
inline double median_of(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace hs
