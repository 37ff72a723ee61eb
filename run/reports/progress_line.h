#pragma once

#include <deque>
#include <string>

#include "halfstep/run.h"

namespace hs {

/// Such as 1:05, or 2:01:05 with hours.
std::string clock_time(double seconds);

/// How far a run has come, how fast it goes, and how long it has left.
class ProgressLine {
 public:
  void add(const TrainProgress& progress);
  /// For the step that was added last.
  std::string text() const;

 private:
  /// The median over the last steps of `amount(step)` a second, which no pause can move.
  template <class Amount>
  double rate_of(const Amount& amount) const;

  TrainProgress latest_;
  std::deque<TrainProgress> recent_;  // that have a time
  /// Of all that have one, with the validations and checkpoints between them.
  int64_t timed_steps_ = 0;
  double seconds_ = 0;
};

}  // namespace hs
