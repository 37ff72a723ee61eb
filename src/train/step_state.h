// What a training step carries over to the next, besides the weights, as one safetensors file: the
// update rules' state as tensors, and the counters as metadata.
#pragma once

#include <filesystem>

#include "halfstep/safetensors.h"
#include "halfstep/train_step.h"
#include "src/amp/loss_scaler.h"
#include "src/train/host_copies.h"

namespace hs {

struct StepState {
  std::vector<NamedTensor> tensors;
  Metadata metadata;
};

/// Every rank calls it, and rank 0 gets whole tensors. Without `copies` they may be the optimizer's
/// own, which the next step changes.
StepState step_state_of(OptimizerEngine& optimizer, const LossScaler& scaler, HostCopies* copies);

void save_step_state(const std::filesystem::path& path, OptimizerEngine& optimizer,
                     const LossScaler& scaler);

/// Returns the number of steps that had been taken.
int64_t load_step_state(const std::filesystem::path& path, OptimizerEngine& optimizer,
                        const LossScaler& scaler);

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
