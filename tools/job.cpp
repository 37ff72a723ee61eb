#include "tools/job.h"

#include <utility>

#include "halfstep/error.h"
#include "halfstep/saved_model.h"
#include "halfstep/tiny_transformer.h"
#include "src/io/model_shape.h"

namespace hs {
namespace {

std::optional<SavedModel> starting_model(Config& config, const Logger& log,
                                         const std::optional<Checkpoint>& resumed) {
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

void require_room_for(Holding holding, const Config& config) {
  if (holding == Holding::nothing) return;
  const Device device = chosen_device(config, nullptr);
  require_room(
      device, config.model,
      holding == Holding::weights ? sizeof(float) : training_bytes_per_weight(config, device));
}

}  // namespace

Job make_job(Config config, Holding holding, const Logger& log,
             const std::optional<Checkpoint>& resumed) {
  const std::optional<SavedModel> saved = starting_model(config, log, resumed);
  require_room_for(holding, config);  // before the data, which may take long
  ModelsTokenizer tokenizer{.binding = resumed.has_value()};
  if (saved) tokenizer.load = [&] { return saved->tokenizer(); };
  Corpus corpus = load_corpus(config, log, tokenizer);
  if (std::exchange(config.model.vocab_size, corpus.vocab_size) == Config::kAuto) {
    check_shape(config.model, config.name);
    require_room_for(holding, config);
  }
  if (!config.data.tokenizer && corpus.tokenizer &&
      corpus.tokenizer->kind() == Tokenizer::Kind::bytes) {
    config.data.tokenizer.emplace();
  }
  const auto build = [shape = config.model, saved](Parameters& parameters) -> LossFunction {
    const TinyTransformer model{parameters, shape};
    if (saved) saved->load_into(parameters);
    return [model](const Batch& batch) { return model.loss(batch); };
  };
  return {std::move(config), std::move(corpus), build};
}

}  // namespace hs
