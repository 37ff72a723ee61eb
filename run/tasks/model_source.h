#pragma once

#include "run/tasks/corpus.h"
#include "run/tasks/job.h"

namespace hs {

/// How a run gets its model, with the weights of `resumed` or else of `model.init_from`. The config
/// that its functions take has the model's shape settled.
struct ModelSource {
  std::function<BuiltModel(Parameters&, const Config&, const TaskData&)> build;
  ModelsTokenizer tokenizer;
  /// Writes into a checkpoint what it takes to build the model again.
  std::function<void(const std::filesystem::path&, const Config&)> describe =
      [](const std::filesystem::path&, const Config&) {};
};

/// It gives `config` the shape of those weights.
ModelSource tiny_transformer(Config& config, const std::optional<Checkpoint>& resumed,
                             const Logger& log);

ModelSource own_model(const ModelBuilder& build, Config& config,
                      const std::optional<Checkpoint>& resumed, const Logger& log);

}  // namespace hs
