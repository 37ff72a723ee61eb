#pragma once

#include <functional>

#include "halfstep/data.h"
#include "halfstep/train_step.h"
#include "src/io/config.h"
#include "src/io/corpus.h"

namespace hs {

/// Adds a model's tensors to the parameters, and returns its loss.
using ModelBuilder = std::function<LossFunction(Parameters&)>;

/// A config with the model's shape settled, its data, and how to make its model.
struct Job {
  Config config;
  Corpus corpus;
  ModelBuilder build_model;
};

/// The config's device, which is never replaced, or for `auto` the best there is.
Device chosen_device(const Config& config, const Logger& log);

/// `precision` or, for `auto`, the fastest safe one.
Precision chosen_precision(std::optional<Precision> precision, Device device);

Context make_context(const Config& config, const Logger& log);

/// Throws OutOfMemory at once for a model that the device could never hold, rather than after
/// filling its memory.
void require_room(Device device, const TransformerConfig& model, double bytes_per_weight);

/// Weights, gradients and moments.
double training_bytes_per_weight(const Config& config, Device device);

/// A job's model and batches on a device. The same seed gives the same weights and batches.
struct Setup {
  Setup(Context on_device, const Job& job, const Logger& log);

  TrainStep make_train_step(const Config& config,
                            std::function<void(const StepMetrics&)> on_step) const;

  Context context;
  Parameters parameters;
  LossFunction loss;
  TokenBatches batches;
};

}  // namespace hs
