#pragma once

#include "halfstep/batch.h"
#include "src/optim/engine.h"

namespace hs {

/// Finds the gradient of a batch's mean loss from its parts: the micro-batches of every rank. The
/// first part overwrites the gradients, and the last sums them over the ranks. All between are
/// alike, so a graph holds one of those, and replays it in a loop.
class MicroBatches {
 public:
  MicroBatches(Context context, int64_t count, int32_t ignored_target);

  /// Backward of `forward` times `scale`, a micro-batch at a time. Returns the whole batch's loss.
  Tensor find_gradients(const Batch& batch, const LossFunction& forward, const Tensor& scale,
                        OptimizerEngine& optimizer) const;

  /// `check` is called before each part but the first and the last. If it throws, the step is
  /// abandoned, with the weights and the random numbers as they were before it.
  void check_between_parts(Command check) { check_ = std::move(check); }

 private:
  /// How many parts the host may run ahead of the device, which is how late a check can be.
  static constexpr int64_t kAhead = 8;

  /// The tensors have an element for each of this rank's parts.
  struct Parts {
    const Batch& batch;
    const LossFunction& forward;
    Tensor scales;
    Tensor losses;
  };

  Tensor loss_of(const Parts& parts, int64_t index) const;
  void add_inner_parts(const Parts& parts) const;
  void record_inner_parts(const Parts& parts) const;
  void for_each_inner_part(const std::function<void(int64_t index)>& launch_part) const;

  Batch part_of(const Batch& batch, int64_t index) const;
  /// Room for a number from each micro-batch of each rank.
  Tensor allocate_parts() const;
  Tensor own_of(const Tensor& parts) const;
  /// Each part's weight in the loss. They are found on the device, so a replay follows them.
  Tensor shares_of(const Batch& batch) const;

  Context context_;
  int64_t count_;
  int32_t ignored_target_;
  Command check_;
  DeviceArray<kernels::RandomState> random_before_step_;
  std::vector<std::unique_ptr<Fence>> fences_;
};

}  // namespace hs
