#pragma once

#include <functional>

#include "halfstep/data.h"
#include "halfstep/train_step.h"
#include "src/io/config.h"
#include "src/io/corpus.h"

namespace hs {

/// Adds a model's tensors to the parameters, and returns its loss.
using ModelBuilder = std::function<LossFunction(Parameters&, const TransformerConfig&)>;

/// The config's device, which is never replaced, or for `auto` the best there is.
Device chosen_device(const Config& config, const Logger& log);

/// The config's precision or, for `auto`, the fastest safe one.
Precision chosen_precision(const Config& config, Device device);

/// A config's model and batches on its device. The same seed gives the same weights and batches.
struct Setup {
  Setup(const Config& config, const Corpus& corpus, const ModelBuilder& build_model,
        const Logger& log);

  TrainStep make_train_step(const Config& config,
                            std::function<void(const StepMetrics&)> on_step) const;

  Context context;
  Parameters parameters;
  LossFunction loss;
  TokenBatches batches;
};

}  // namespace hs
