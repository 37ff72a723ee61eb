#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "src/base/median.h"

namespace hs {

/// The median time of a run's last steps, in bounded memory.
class StepTimes {
 public:
  void add(double seconds) {
    if (std::ssize(window_) < kWindow) window_.emplace_back();
    window_[count_++ % kWindow] = seconds;
  }

  /// Leaves out the first few, as warm-up, if there are enough.
  std::optional<double> median() const {
    if (window_.empty()) return std::nullopt;
    const int64_t warmup = count_ > kWindow ? 0 : std::min(kWarmup, count_ / 2);
    return median_of({window_.begin() + warmup, window_.end()});
  }

 private:
  static constexpr int64_t kWindow = 10000;
  static constexpr int64_t kWarmup = 5;

  std::vector<double> window_;
  int64_t count_ = 0;
};

}  // namespace hs
