#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "halfstep/context.h"
#include "kernels/kernel.h"
#include "run/diagnostics/timing.h"

namespace hs {

struct TimedLaunch {
  kernels::Description what;
  double seconds;  // beyond what an empty kernel takes
};

struct Cost {
  int64_t launches = 0;
  double seconds = 0;
  double flops = 0;
};

/// The launches of one step, each timed by itself, in order.
struct Profile {
  /// Of the launches that `matches`.
  Cost cost(const std::function<bool(const kernels::Description&)>& matches) const;
  Cost cost(std::string_view kind) const;
  Cost total() const;
  /// The dearest first.
  std::vector<std::string> kinds() const;

  std::vector<TimedLaunch> launches;
};

/// The seconds of each launch of a step, over several of its runs.
class ProfileSamples {
 public:
  /// `step` must capture one Graph at its first call, and replay it at every call. Each call of the
  /// result adds a run. The device's clock is read between the launches, inside the graph, so the
  /// host's speed plays no part.
  Contender contender(const Context& context, std::function<void()> step);

  /// Each launch at its median.
  Profile profile() const;

 private:
  std::vector<kernels::Description> launches_;
  std::vector<std::vector<double>> seconds_;
};

}  // namespace hs
