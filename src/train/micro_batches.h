#pragma once

#include "halfstep/batch.h"
#include "src/optim/engine.h"

namespace hs {

/// Finds the gradient of a batch's mean loss from its parts: the micro-batches of every rank.
class MicroBatches {
 public:
  MicroBatches(Context context, int64_t count, int32_t ignored_target);

  /// Backward of `forward` times `scale`, a micro-batch at a time. Returns the whole batch's loss.
  Tensor find_gradients(const Batch& batch, const LossFunction& forward, const Tensor& scale,
                        OptimizerEngine& optimizer) const;

 private:
  Batch part_of(const Batch& batch, int64_t index) const;
  /// Room for a number from each micro-batch of each rank.
  Tensor room_for_parts() const;
  Tensor own_of(const Tensor& parts) const;
  /// Each part's weight in the loss. They are found on the device, so a replay follows them.
  Tensor shares_of(const Batch& batch) const;

  Context context_;
  int64_t count_;
  int32_t ignored_target_;
};

}  // namespace hs
