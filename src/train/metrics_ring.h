#pragma once

#include <array>
#include <functional>
#include <memory>

#include "halfstep/train_step.h"
#include "kernels/metrics.h"
#include "src/tensor/context_state.h"

namespace hs {

/// Carries each step's numbers from the device to the host, which reads them once they arrive.
class MetricsRing {
 public:
  /// Also how many steps the host may run ahead.
  static constexpr int64_t kCapacity = 8;

  MetricsRing(const Context& context, std::function<void(const StepMetrics&)> on_step);

  kernels::StepRecord* records() const {
    return reinterpret_cast<kernels::StepRecord*>(memory_.get());
  }

  /// Delivers the steps that have finished, waiting only if the ring is full.
  void make_room();
  /// Call after starting a step that writes a record.
  void note_started();
  /// Waits for all steps and delivers them.
  void drain();

  /// Numbers the next step `steps + 1`. Call after `drain`.
  void restart_after(int64_t steps);

  bool has_pending() const { return latest_.step < started_; }
  const StepMetrics& latest() const { return latest_; }

 private:
  Fence& next_fence() const { return *fences_[latest_.step % kCapacity]; }
  void deliver_next();

  std::function<void(const StepMetrics&)> on_step_;
  Memory memory_;
  std::array<std::unique_ptr<Fence>, kCapacity> fences_;
  int64_t started_ = 0;
  StepMetrics latest_;
  int64_t latest_finished_ns_ = 0;
};

}  // namespace hs
