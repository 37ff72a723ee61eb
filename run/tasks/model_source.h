#pragma once

#include "halfstep/backbone.h"
#include "halfstep/saved_model.h"
#include "run/tasks/corpus.h"
#include "run/tasks/job.h"

namespace hs {

/// How a run gets its model, with the weights of `resumed` or else of `model.init_from`. The config
/// that its functions take has the model's shape settled.
struct ModelSource {
  std::function<BuiltModel(Parameters&, const Config&, const TaskData&)> build;
  ModelsTokenizer tokenizer;
  /// Writes into a checkpoint what it takes to build the model again.
  std::function<void(const std::filesystem::path&, const Config&, const TaskData&)> describe =
      [](const std::filesystem::path&, const Config&, const TaskData&) {};
  /// Those of its head, if it classifies. The data's replace them.
  std::vector<std::string> labels;
  /// Logs what of the model will be new, and what of its weights is left out.
  std::function<void(const TaskData&, const Logger&)> report = [](const TaskData&, const Logger&) {
  };
};

/// A TinyTransformer, a BERT or a T5. It gives `config` the shape of those weights.
ModelSource built_in_model(Config& config, const std::optional<Checkpoint>& resumed,
                           const Logger& log);

ModelSource own_model(const ModelBuilder& build, Config& config,
                      const std::optional<Checkpoint>& resumed, const Logger& log);

/// Says which layers are new and which tensors are left out, if any.
void log_mismatch(const SavedModel& saved, const Logger& log);

}  // namespace hs
