#include "run/tasks/model_source.h"

#include <algorithm>

#include "halfstep/safetensors.h"
#include "halfstep/saved_model.h"
#include "halfstep/tiny_transformer.h"
#include "src/base/require.h"

namespace hs {
namespace {

std::optional<SavedModel> starting_model(Config& config, const std::optional<Checkpoint>& resumed,
                                         const Logger& log) {
  if (!resumed && !config.init_from) return std::nullopt;
  SavedModel model{resumed ? resumed->folder() : *config.init_from, log};
  const std::vector<Difference> overruled = adopt_shape(config, model.config());
  if (!resumed) config.init_from = model.folder();
  if (overruled.empty()) return model;
  if (!config.init_from) {
    const auto& [key, asked, saved] = overruled.front();
    config.reject(key, "is " + asked + ", but the run that is resumed has " + saved);
  }
  log(LogLevel::warning, "the model's own shape replaces the config's: " + describe(overruled));
  return model;
}

std::optional<Checkpoint> starting_checkpoint(Config& config, const Logger& log) {
  if (!config.init_from) return std::nullopt;
  const bool is_one = std::filesystem::exists(*config.init_from / Checkpoint::kManifest);
  std::optional<Checkpoint> checkpoint =
      is_one ? Checkpoint{*config.init_from} : newest_whole_checkpoint(*config.init_from, log);
  if (!checkpoint) {
    config.reject("model.init_from",
                  "holds no checkpoint, which is all that a program's own model can start from");
  }
  config.init_from = checkpoint->folder();
  return checkpoint;
}

void load_every_weight(const Checkpoint& checkpoint, const Parameters& parameters) {
  const std::filesystem::path path = checkpoint.file(Checkpoint::kWeights);
  const SafetensorsFile file{path};
  const std::vector<NamedTensor>& weights = parameters.all();
  for (const std::string& name : file.names()) {
    require(std::ranges::find(weights, name, &NamedTensor::name) != weights.end(), path.native(),
            "the model has no use for ", name);
  }
  file.read_into(weights);
}

}  // namespace

ModelSource tiny_transformer(Config& config, const std::optional<Checkpoint>& resumed,
                             const Logger& log) {
  const std::optional<SavedModel> saved = starting_model(config, resumed, log);
  const auto build = [saved](Parameters& parameters, const TransformerConfig& shape) {
    const TinyTransformer model{parameters, shape};
    if (saved) saved->load_into(parameters);
    return Objective{[model](const Batch& batch) { return model.loss(batch); }};
  };
  const auto tokenizer = [saved] { return saved ? saved->tokenizer() : std::nullopt; };
  return {build, {tokenizer, resumed.has_value()}};
}

ModelSource own_model(const ModelBuilder& build, Config& config,
                      const std::optional<Checkpoint>& resumed, const Logger& log) {
  const std::optional<Checkpoint> start = resumed ? resumed : starting_checkpoint(config, log);
  const auto build_and_load = [build, start](Parameters& parameters,
                                             const TransformerConfig& shape) {
    Objective objective = build(parameters, shape);
    require(objective.loss != nullptr, "RunOptions", "the model's objective has no loss");
    if (start) load_every_weight(*start, parameters);
    return objective;
  };
  const auto tokenizer = [start]() -> std::optional<Tokenizer> {
    if (!start || !start->has(Checkpoint::kTokenizer)) return std::nullopt;
    return Tokenizer::from_file(start->file(Checkpoint::kTokenizer));
  };
  return {build_and_load, {tokenizer, resumed.has_value()}};
}

}  // namespace hs
