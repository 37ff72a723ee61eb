#pragma once

#include <functional>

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

}  // namespace hs
