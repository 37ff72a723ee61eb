#pragma once

#include "run/logs/metrics_log.h"
#include "run/training/job.h"

namespace hs {

/// A job's model and batches on a device. The same seed gives the same weights and batches.
struct Setup {
  Setup(Context on_device, Job to_run, const Logger& log);

  Batch next_batch();
  TrainStep make_train_step(std::function<void(const StepMetrics&)> on_step) const;

  /// The likeliest answer to each of the data's sample prompts.
  std::vector<Sample> write_samples() const;

  /// The elements of the parameters that are not frozen.
  int64_t count_trainable() const;

  Job job;
  Context context;
  Parameters parameters;
  BuiltModel model;
  BatchAt batches;
  /// The rows that all ranks have taken so far.
  int64_t position = 0;
};

}  // namespace hs
