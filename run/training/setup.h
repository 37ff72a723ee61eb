#pragma once

#include "run/tasks/job.h"

namespace hs {

/// A job's model and batches on a device. The same seed gives the same weights and batches.
struct Setup {
  Setup(Context on_device, Job to_run, const Logger& log);

  TrainStep make_train_step(std::function<void(const StepMetrics&)> on_step) const;

  /// The elements of the parameters that are not frozen.
  int64_t count_trainable() const;

  Job job;
  Context context;
  Parameters parameters;
  BuiltModel model;
  std::unique_ptr<BatchStream> batches;
};

}  // namespace hs
