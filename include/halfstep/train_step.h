#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "halfstep/adam.h"
#include "halfstep/batch.h"
#include "halfstep/grad_scaler.h"
#include "halfstep/ops.h"

namespace hs {
class StepRunner;
struct TrainStepParts;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

struct StepMetrics {
  int64_t step = 0;  ///< from 1
  float loss = 0;    ///< before this step's update, over all ranks
  float lr = 0;
  float grad_norm = 0;  ///< unscaled, before clipping
  float loss_scale = 1;
  bool skipped = false;
  /// Since the end of the step before, by the device's clock; 0 for the first.
  double seconds = 0;
};

struct TrainStepOptions {
  /// By default, GradScalerOptions::for_amp.
  std::optional<GradScalerOptions> scaler{};
  /// Called for every step in order, up to a few steps after it was started.
  std::function<void(const StepMetrics&)> on_step{};
  /// Cuts each batch into this many along its first axis, and adds up their gradients. `loss` must
  /// be a mean: a part is weighted by its int32 targets that are not `ignored_target`, or, if there
  /// are no int32 targets, by its rows. Ranks are weighted in the same way.
  int64_t micro_batches = 1;
  int32_t ignored_target = kIgnoredTarget;
  /// The most graphs that are kept. With more shapes of batch than this, some are captured again.
  int64_t max_graphs = 16;
  /// Keeps gradients in fp32, as micro-batches do, for a loss that runs its model on many parts
  /// itself.
  bool accumulates = false;
};

/// A whole step: forward under autocast, backward, unscale, clip, schedule, the update rule and the
/// loss-scale update. Unless `Kernels::graph` is false, `loss` is called only to capture it: for
/// each shape of batch, and again when a parameter is frozen or unfrozen. A capture calls it for at
/// most three micro-batches, however many there are.
class TrainStep {
 public:
  TrainStep(const Optimizer& optimizer, LossFunction loss, TrainStepOptions options = {});
  TrainStep(TrainStep&& other) noexcept;
  TrainStep& operator=(TrainStep&& other) noexcept;
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;
  /// Waits for the steps under way and reports them, so `on_step` must still be callable.
  ~TrainStep();

  /// Starts a step and does not wait for it. Throws Divergence if an earlier one met it.
  void operator()(const Batch& batch);

  /// Waits for every step, and returns the metrics of the last.
  StepMetrics finish();

  /// To read or set the loss scale.
  GradScaler& scaler();

  /// All that resuming needs besides the weights and the batches: the optimizer's state, the
  /// loss scale, the step's number and the context's random numbers. Both wait for every step.
  /// Every rank calls them. Rank 0 writes the file, which serves any ranks, sharded or not.
  void save_state(const std::filesystem::path& path);
  void load_state(const std::filesystem::path& path);

 private:
  friend struct TrainStepParts;

  std::unique_ptr<StepRunner> runner_;
};

}  // namespace hs
