#include "run/tasks/model_source.h"

#include <algorithm>

#include "halfstep/lora.h"
#include "models/loading/checkpoint_files.h"
#include "models/loading/lora_file.h"
#include "models/loading/model_file.h"
#include "models/shared/model_shape.h"
#include "run/tasks/example_task.h"
#include "run/tasks/labels.h"
#include "run/tasks/samples.h"
#include "run/tasks/scoring.h"
#include "src/base/require.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

void check_task(const Config& config, const std::optional<SavedModel>& start) {
  if (!config.task || *config.task == (start ? task_of(start->config()) : Task::lm)) return;
  if (start) {
    config.reject("task", concatenate("does not fit ", start->folder().string(), ", which is ",
                                      describe_kind(start->config())));
  }
  config.reject("model.init_from",
                concatenate("must name the ",
                            config.task == Task::classify ? "BERT, DistilBERT or RoBERTa" : "T5",
                            " to fine-tune"));
}

/// To a BERT, `data.seq_len` is only the length at which records are cut.
void limit_length(Config& config, const TransformerConfig& shape, const Logger& log) {
  if (!(shape.inputs().kind == ModelKind::encoder) || config.data.seq_len <= shape.max_seq_len)
    return;
  log(LogLevel::info,
      concatenate("the model has ", shape.max_seq_len,
                  " positions, so data.seq_len is that and not ", config.data.seq_len));
  config.data.seq_len = shape.max_seq_len;
}

SavedModel with_labels_of(const TaskData& data, SavedModel saved) {
  if (!data.labels.empty()) saved.set_labels(data.labels);
  return saved;
}

std::string listed(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 12;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMostShown); ++i)
    text += (i > 0 ? ", " : "") + printable(shortened(names[i]));
  return names.size() > kMostShown ? concatenate(text, " and ", names.size() - kMostShown, " more")
                                   : text;
}

std::optional<SavedModel> starting_model(Config& config, const std::optional<Checkpoint>& resumed,
                                         const Logger& log) {
  if (!resumed && !config.init_from) {
    check_task(config, std::nullopt);
    return std::nullopt;
  }
  SavedModel model{resumed ? resumed->folder() : *config.init_from, log};
  check_task(config, model);
  limit_length(config, model.config(), log);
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

/// The same adapters must come back, whatever their dropout.
void require_same_adapters(const Config& config, const std::optional<LoraOptions>& saved) {
  const LoraOptions before = saved.value_or(LoraOptions{.rank = 0});
  const auto require_kept = [&](bool is_kept, const char* key) {
    if (!is_kept) config.reject(key, "cannot change when a run is resumed");
  };
  require_kept(config.lora.rank == before.rank, "lora.rank");
  if (!saved) return;
  require_kept(config.lora.effective_alpha() == before.alpha, "lora.alpha");
  require_kept(std::ranges::is_permutation(config.lora.targets, before.targets), "lora.targets");
}

/// Checks the `lora` keys against the model that the run starts from. Nothing if LoRA is off.
std::optional<BaseReference> lora_base(Config& config, std::optional<SavedModel>& start,
                                       bool is_resumed) {
  if (is_resumed && start) require_same_adapters(config, start->lora());
  if (config.lora.rank == 0) return std::nullopt;
  if (!start) config.reject("model.init_from", "must name the model that LoRA is to adapt");
  blaming(config, "lora.targets",
          [&] { adapter_sites(outline_of(config.model), config.lora.targets); });
  if (!is_resumed)
    return blaming(config, "model.init_from", [&] { return BaseReference::to(start->folder()); });

  if (config.init_from && is_directory(*config.init_from)) start->set_base(*config.init_from);
  config.init_from = start->base();
  BaseReference base = LoraFile::read(start->folder() / kLoraFile).base;
  base.folder = absolute(start->base());
  return base;
}

}  // namespace

void log_mismatch(const SavedModel& saved, const Logger& log) {
  const auto [new_layers, left_out] = saved.mismatch();
  if (!new_layers.empty()) log(LogLevel::info, "new, with random weights: " + listed(new_layers));
  if (!left_out.empty()) log(LogLevel::info, "left out of the saved weights: " + listed(left_out));
}

ModelSource built_in_model(Config& config, const std::optional<Checkpoint>& resumed,
                           const Logger& log) {
  std::optional<SavedModel> saved = starting_model(config, resumed, log);
  const std::optional<BaseReference> base = lora_base(config, saved, resumed.has_value());
  const auto build = [saved](Parameters& parameters, const Config& settled, const TaskData& data) {
    const auto lora = settled.lora.rank > 0 ? std::optional{settled.lora} : std::nullopt;
    const std::shared_ptr<Backbone> model =
        saved ? with_labels_of(data, *saved).load(parameters, settled.model, lora)
              : make_model(parameters, settled.model, lora);
    BuiltModel built = scored(model);
    built.samples = sample_maker(model, parameters.amp(), settled, data);
    return built;
  };
  const auto tokenizer = [saved] { return saved ? saved->tokenizer() : std::nullopt; };
  const auto describe = [base](const std::filesystem::path& folder, const Config& settled,
                               const TaskData& data) {
    write_model_shape(folder / Checkpoint::kShape, settled.model, data.labels);
    if (base) LoraFile{settled.lora, *base}.write(folder / kLoraFile);
  };
  const auto report = [saved](const TaskData& data, const Logger& to) {
    if (!saved) return;
    if (!saved->labels().empty() && saved->labels() != data.labels) {
      to(LogLevel::warning,
         "the model's classifier is replaced by a new one, since the data has other labels than "
         "its own: " +
             describe_labels(saved->labels()));
    }
    log_mismatch(with_labels_of(data, *saved), to);
  };
  return {build,
          {tokenizer, resumed.has_value()},
          describe,
          saved ? saved->labels() : std::vector<std::string>{},
          report};
}

ModelSource own_model(const ModelBuilder& build, Config& config,
                      const std::optional<Checkpoint>& resumed, const Logger& log) {
  constexpr const char* kProblem = "is set, but the program brings its own model; leave it out";
  if (config.task.value_or(Task::lm) != Task::lm) config.reject("task", kProblem);
  if (config.lora.rank > 0) config.reject("lora.rank", kProblem);
  if (!config.sample_prompts.empty()) config.reject("train.sample_prompts", kProblem);
  const std::optional<Checkpoint> start = resumed ? resumed : starting_checkpoint(config, log);
  const auto build_and_load = [build, start](Parameters& parameters, const Config& settled,
                                             const TaskData& /*data*/) {
    const Objective objective = build(parameters, settled.model);
    require(objective.loss != nullptr, "RunOptions", "the model's objective has no loss");
    if (start) read_exactly(*start, parameters.all());
    return BuiltModel{objective};
  };
  const auto tokenizer = [start] { return start ? tokenizer_in(*start) : std::nullopt; };
  return {build_and_load, {tokenizer, resumed.has_value()}};
}

}  // namespace hs
