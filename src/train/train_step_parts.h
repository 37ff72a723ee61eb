#pragma once

#include "halfstep/train_step.h"
#include "src/train/step_state.h"

namespace hs {

/// What a run needs of a TrainStep, beyond the public API.
struct TrainStepParts {
  /// See `step_state_of`. Call it after `finish`.
  static StepState state(const TrainStep& step, HostCopies* copies);
  /// The room that a HostCopies needs for that.
  static int64_t state_bytes(const TrainStep& step);

  /// Of the matmuls and attention in the step that was started last.
  static double flops(const TrainStep& step);

  /// See `MicroBatches::check_between_parts`.
  static void check_between_micro_batches(const TrainStep& step, Command check);
};

}  // namespace hs
