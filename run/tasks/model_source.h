#pragma once

#include "halfstep/run.h"
#include "run/tasks/corpus.h"
#include "src/formats/checkpoint.h"

namespace hs {

/// How a run gets its model, with the weights of `resumed` or else of `model.init_from`.
struct ModelSource {
  ModelBuilder build;
  ModelsTokenizer tokenizer;
};

/// It gives `config` the shape of those weights.
ModelSource tiny_transformer(Config& config, const std::optional<Checkpoint>& resumed,
                             const Logger& log);

ModelSource own_model(const ModelBuilder& build, Config& config,
                      const std::optional<Checkpoint>& resumed, const Logger& log);

}  // namespace hs
