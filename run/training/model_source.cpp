#include "run/training/model_source.h"

#include <algorithm>

#include "models/loading/checkpoint_files.h"
#include "models/shared/model_shape.h"
#include "run/data/labels.h"
#include "run/training/task_choice.h"
#include "src/base/require.h"

namespace hs {
namespace {

/// Gives `config` the shape of the model that the run starts from.
void adopt_model(Config& config, const TransformerConfig& shape, const Task& task,
                 const Logger& log) {
  // Where each record has a row of its own, `data.seq_len` is only the length at which it is cut.
  if (!task.is_next_token && shape.position == Position::learned &&
      config.data.seq_len > shape.max_seq_len) {
    inform(log, "the model has ", shape.max_seq_len, " positions, so data.seq_len is that and not ",
           config.data.seq_len);
    config.data.seq_len = shape.max_seq_len;
  }
  const std::vector<Difference> overruled = adopt_shape(config, shape);
  if (overruled.empty()) return;
  if (!config.init_from) {
    const auto& [key, asked, saved] = overruled.front();
    config.reject(key, "is ", asked, ", but the run that is resumed has ", saved);
  }
  warn(log, "the model's own shape replaces the config's: ", describe(overruled));
}

void refuse_keys_of_built_in_models(const Config& config) {
  constexpr const char* kProblem = "is set, but the program brings its own model; leave it out";
  if (config.task.value_or("lm") != "lm") config.reject("task", kProblem);
  if (config.lora.rank > 0) config.reject("lora.rank", kProblem);
  if (!config.sample_prompts.empty()) config.reject("train.sample_prompts", kProblem);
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

  BaseReference base = LoraFile::read(start->folder() / kLoraFile).base;
  if (base.is_kept()) return base;
  if (config.init_from && is_directory(*config.init_from)) start->set_base(*config.init_from);
  config.init_from = start->base();
  base.folder = absolute(start->base());
  return base;
}

}  // namespace

ModelSource::ModelSource(Config& config, const RunOptions& program, const RunFiles& files,
                         const std::optional<Checkpoint>& resumed)
    : is_resumed_(resumed.has_value()), own_model_(program.model) {
  const Logger& log = program.log;
  if (own_model_) {
    require(!program.task, "RunOptions",
            "a task builds on the config's model, so bring a model or a task");
    refuse_keys_of_built_in_models(config);
    task_ = task_named("lm");  // for the data
    own_weights_ = resumed ? resumed : starting_checkpoint(config, log);
    return;
  }
  if (resumed || config.init_from)
    saved_.emplace(resumed ? resumed->folder() : *config.init_from, log);
  task_ = choose_task(config, program.task, saved_, resumed ? DataFiles{} : files.training, log);
  if (resumed && saved_ && !has_head_for(task_, saved_->config())) {
    config.reject("task", "is ", task_.name, ", but the run that is resumed has no head for that");
  }
  if (saved_ && !resumed) config.init_from = saved_->folder();
  if (saved_) adopt_model(config, saved_->config(), task_, log);
  lora_base_ = lora_base(config, saved_, is_resumed_);
}

ModelsTokenizer ModelSource::tokenizer() const {
  const auto load = [saved = saved_, weights = own_weights_] {
    if (weights) return tokenizer_in(*weights);
    return saved ? saved->tokenizer() : std::nullopt;
  };
  return {load, is_resumed_};
}

std::vector<std::string> ModelSource::labels() const {
  std::vector<std::string> names = saved_ ? saved_->labels() : std::vector<std::string>{};
  if (task_.outputs == 0 || task_.outputs == std::ssize(names)) return names;
  names.clear();
  while (std::ssize(names) < task_.outputs) names.push_back(concatenate("LABEL_", names.size()));
  return names;
}

void ModelSource::fit_to(const TaskData& data, const Config& config, const Logger& log) {
  if (!saved_) return;
  if (data.labels != saved_->labels()) {
    if (!saved_->labels().empty()) {
      warn(log,
           "the model's classifier is replaced by a new one, since the data has other labels than "
           "its own: ",
           describe_labels(saved_->labels()));
    }
    saved_->set_labels(data.labels);
  }
  log_mismatch(*saved_, log);
  if (is_resumed_ || !data.tokenizer) return;
  warn_of_misfit(
      *data.tokenizer,
      config.data.tokenizer ? TokenizerOrigin::elsewhere : TokenizerOrigin::models_folder, *saved_,
      log);
}

BuiltModel ModelSource::build(Parameters& parameters, const Config& config,
                              const TaskData& data) const {
  if (own_model_) {
    const Objective objective = own_model_(parameters, config.model);
    require(objective.loss != nullptr, "RunOptions", "the model's objective has no loss");
    if (own_weights_) read_exactly(*own_weights_, parameters.all());
    return {objective};
  }
  const auto lora = lora_base_ ? std::optional{config.lora} : std::nullopt;
  const auto backbone =
      saved_ ? saved_->load(parameters, config.model, lora) : make_model(parameters, config.model);
  return build_task(task_, {parameters, backbone, data.labels, data.tokenizer}, saved_,
                    is_resumed_);
}

void ModelSource::keep_base(const std::filesystem::path& checkpoints) const {
  if (lora_base_) lora_base_->keep_in(checkpoints);
}

void ModelSource::describe(const std::filesystem::path& folder, const Config& config,
                           const TaskData& data) const {
  if (own_model_) return;
  write_model_shape(folder / Checkpoint::kShape, config.model, data.labels);
  if (lora_base_) LoraFile{config.lora, *lora_base_}.write(folder / kLoraFile);
}

}  // namespace hs
