#include "run/diagnostics/profile.h"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "kernels/metrics.h"
#include "src/base/median.h"
#include "src/tensor/device_array.h"

namespace hs {
namespace {

constexpr int64_t kEmptyIntervals = 32;

/// Puts a reading of the clock before each captured launch, and one after the last. A run of
/// readings with nothing between them comes first, and gives the cost of an empty kernel.
class Stopwatch {
 public:
  explicit Stopwatch(const Context& context) : context_(context) {
    state_of(context).executor.observe_launches(
        [this](const kernels::Description* next) { observe(next); });
  }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() { state_of(context_).executor.observe_launches({}); }

  const std::vector<kernels::Description>& launches() const { return launches_; }

  /// The seconds of each launch in the last replay.
  std::vector<double> read() const {
    std::vector<double> intervals;
    int64_t previous = readings_.at(0).read();
    for (size_t i = 1; i < readings_.size(); ++i) {
      const int64_t now = readings_[i].read();
      intervals.push_back(static_cast<double>(now - std::exchange(previous, now)) * 1e-9);
    }
    const double empty = median_of({intervals.begin(), intervals.begin() + kEmptyIntervals});
    intervals.erase(intervals.begin(), intervals.begin() + kEmptyIntervals);
    // Each interval holds a reading, and the start of a kernel, which costs as much again.
    for (double& interval : intervals) interval = std::max(0.0, interval - 2 * empty);
    return intervals;
  }

 private:
  void observe(const kernels::Description* next) {
    if (!state_of(context_).recorder.recording() || std::exchange(busy_, true)) return;
    while (std::ssize(readings_) < kEmptyIntervals) read_clock();
    read_clock();
    if (next) launches_.push_back(*next);
    busy_ = false;
  }

  void read_clock() {
    // From outside the graph's pool, where earlier kernels of the graph would write over it.
    const std::array<int64_t, 1> unread{};
    readings_.push_back(DeviceArray<int64_t>::constant(context_, unread));
    launch(context_, kernels::ReadClock{readings_.back().data()});
  }

  Context context_;
  std::vector<DeviceArray<int64_t>> readings_;
  std::vector<kernels::Description> launches_;
  bool busy_ = false;
};

}  // namespace

Cost Profile::cost(const std::function<bool(const kernels::Description&)>& matches) const {
  Cost cost;
  for (const TimedLaunch& launch : launches) {
    if (!matches(launch.what)) continue;
    cost = {cost.launches + 1, cost.seconds + launch.seconds, cost.flops + launch.what.flops};
  }
  return cost;
}

Cost Profile::cost(std::string_view kind) const {
  return cost([kind](const kernels::Description& what) { return what.kind == kind; });
}

Cost Profile::total() const {
  return cost([](const kernels::Description&) { return true; });
}

std::vector<std::string> Profile::kinds() const {
  std::set<std::string> distinct;
  for (const TimedLaunch& launch : launches) distinct.insert(launch.what.kind);
  std::vector<std::string> kinds{distinct.begin(), distinct.end()};
  std::ranges::sort(kinds, std::greater<>{},
                    [&](const std::string& kind) { return cost(kind).seconds; });
  return kinds;
}

Contender ProfileSamples::contender(const Context& context, std::function<void()> step) {
  const auto stopwatch = std::make_shared<Stopwatch>(context);
  step();
  launches_ = stopwatch->launches();
  seconds_.resize(launches_.size());
  // Only the last replay is read, so that a GPU's clocks and caches are as in a real run.
  const int replays = context.device().is_cuda() ? 10 : 1;
  return [this, stopwatch, replays, step = std::move(step)] {
    for (int i = 0; i < replays; ++i) step();
    const std::vector<double> seconds = stopwatch->read();
    for (size_t i = 0; i < seconds_.size(); ++i) seconds_[i].push_back(seconds[i]);
  };
}

Profile ProfileSamples::profile() const {
  Profile profile;
  for (size_t i = 0; i < launches_.size(); ++i) {
    profile.launches.push_back({launches_[i], median_of(seconds_[i])});
  }
  return profile;
}

}  // namespace hs
