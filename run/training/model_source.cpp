#include "run/training/model_source.h"

#include <algorithm>

#include "models/loading/checkpoint_files.h"
#include "models/loading/kept_settings.h"
#include "models/shared/model_shape.h"
#include "run/data/labels.h"
#include "run/training/download.h"
#include "run/training/open_model.h"
#include "run/training/task_choice.h"
#include "run/training/untrained_tokens.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/nn/parameter_store.h"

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
void require_same_adapters(const Config& config, const SavedModel& resumed) {
  const std::optional<LoraOptions> saved = resumed.lora();
  const LoraOptions before = saved.value_or(LoraOptions{.rank = 0});
  const auto require_kept = [&](bool is_kept, const char* key) {
    if (!is_kept) config.reject(key, "cannot change when a run is resumed");
  };
  require_kept(config.lora.rank == before.rank, "lora.rank");
  if (!saved) return;
  require_kept(config.frozen_dtype == resumed.frozen_dtype(), "model.frozen_dtype");
  require_kept(config.lora.effective_alpha() == before.alpha, "lora.alpha");
  require_kept(std::ranges::is_permutation(config.lora.targets, before.targets), "lora.targets");
  require_kept(!config.lora_tokens || std::ranges::equal(*config.lora_tokens, before.tokens),
               "lora.tokens");
}

/// A run that starts from adapters trains them further, so they give it their shape.
void adopt_adapters(Config& config, const LoraOptions& saved, FrozenType base, const Logger& log) {
  const Config asked = config;
  if (base != FrozenType::automatic) config.frozen_dtype = base;
  config.lora = {saved.rank, saved.alpha, config.lora.dropout, saved.targets};
  config.lora_tokens.emplace(saved.tokens.begin(), saved.tokens.end());
  std::vector<Difference> overruled = differences(asked, config);
  std::erase_if(overruled,
                [&](const Difference& change) { return !config.origins.contains(change.key); });
  if (!overruled.empty())
    warn(log, "the adapters' own shape replaces the config's: ", describe(overruled));
}

/// `model.init_from` names the base too, unless the run began with adapters.
BaseReference resumed_base(Config& config, SavedModel& start) {
  BaseReference base = LoraFile::read(start.folder() / kLoraFile).base;
  if (base.is_kept()) return base;
  std::optional<std::filesystem::path>& named = config.base ? config.base : config.init_from;
  if (named && is_directory(*named)) start.set_base(*named);
  named = start.base();
  base.folder = absolute(start.base());
  return base;
}

/// Checks the `lora` keys against the model that the run starts from. Nothing if LoRA is off.
std::optional<BaseReference> lora_base(Config& config, std::optional<SavedModel>& start,
                                       bool is_resumed, const Logger& log) {
  const std::optional<LoraOptions> saved = start ? start->lora() : std::nullopt;
  if (is_resumed && start) require_same_adapters(config, *start);
  if (config.lora.rank == 0) return std::nullopt;
  if (!start) config.reject("model.init_from", "must name the model that LoRA is to adapt");
  if (saved && !is_resumed) adopt_adapters(config, *saved, start->frozen_dtype(), log);
  if (saved) config.lora.tokens = saved->tokens;
  blaming(config, "lora.targets",
          [&] { adapter_sites(outline_of(config.model), config.lora.targets); });
  if (is_resumed) return resumed_base(config, *start);
  if (saved) config.base = start->base();
  BaseReference base = blaming(config, "model.init_from", [&] {
    return BaseReference::to(saved ? start->base() : start->folder());
  });
  if (saved) base.name = start->base_name();
  return base;
}

void choose_trained_tokens(Config& config, const SavedModel& start, const TaskData& data,
                           const Logger& log) {
  std::vector<int32_t>& tokens = config.lora.tokens;
  if (config.lora_tokens) {
    tokens.assign(config.lora_tokens->begin(), config.lora_tokens->end());
    blaming(config, "lora.tokens", [&] { token_tables(outline_of(config.model), config.lora); });
    return;
  }
  if (!start.lora()) tokens = untrained_tokens(start, data);
  config.lora_tokens.emplace(tokens.begin(), tokens.end());
  if (start.lora() || tokens.empty() || !data.tokenizer) return;
  std::vector<std::string> names;
  names.reserve(tokens.size());
  for (const int32_t id : tokens) names.push_back(printable(data.tokenizer->token_text(id)));
  inform(log, "the model has never learned ", listed(names, ", ", 8),
         ", so LoRA also trains their rows");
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
  if (config.base) config.base = fetched(*config.base, log);
  if (resumed) {
    saved_.emplace(resumed->folder(), log);
  } else if (config.init_from) {
    saved_ = open_model(*config.init_from, log, RunCheckpoint::newest, config.base.value_or(""));
  } else if (config.base) {
    config.reject("model.base", "is set, but model.init_from names no adapters");
  }
  task_ = choose_task(config, program.task, saved_, resumed ? DataFiles{} : files.training, log);
  if (resumed && saved_ && !has_head_for(task_, saved_->config())) {
    config.reject("task", "is ", task_.name, ", but the run that is resumed has no head for that");
  }
  if (saved_ && !resumed) config.init_from = saved_->folder();
  // Under dropout, the model would differ from its reference before it has learned anything.
  if (task_.reference && !config.dropout) config.dropout = 0;
  if (saved_) adopt_model(config, saved_->config(), task_, log);
  if (!resumed && (task_.labels_of || task_.outputs > 0)) config.model.head = task_.head;
  if (const auto adapt = task_.adapt) adapt(task_, config.model);
  if (const auto base = lora_base(config, saved_, is_resumed_, log)) {
    is_base_a_checkpoint_ = std::filesystem::exists(base->folder / Checkpoint::kManifest);
    lora_base_ = std::async(std::launch::deferred, &BaseReference::with_checksums, *base);
  }
  if (task_.reference) attach_reference(config);
}

void ModelSource::attach_reference(const Config& config) {
  if (!saved_) config.reject("model.init_from", "must name the model that the task compares with");
  reference_ = ReferenceScores::attach(task_, [config, saved = *saved_, is_resumed = is_resumed_] {
    return is_resumed ? open_starting_model(config, saved) : saved;
  });
  if (is_resumed_) reference_->read(saved_->folder());
}

void ModelSource::score_references(const Config& config, const Logger& log) const {
  reference_->score_missing(config, log);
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
  if (saved_ && task_.labels_of && !has_head_for(task_, saved_->config())) names.clear();
  if (task_.outputs == 0 || task_.outputs == std::ssize(names)) return names;
  names.clear();
  while (std::ssize(names) < task_.outputs) names.push_back(concatenate("LABEL_", names.size()));
  return names;
}

void ModelSource::fit_to(const TaskData& data, Config& config, const Logger& log) {
  if (!saved_) return;
  if (data.labels != saved_->labels() || config.model.head != saved_->config().head) {
    if (!saved_->labels().empty() && data.labels != saved_->labels()) {
      warn(log,
           "the model's classifier is replaced by a new one, since the data has other labels than "
           "its own: ",
           describe_labels(saved_->labels()));
    }
    saved_->set_labels(data.labels, config.model.head);
  }
  log_mismatch(*saved_, log);
  if (lora_base_.valid()) choose_trained_tokens(config, *saved_, data, log);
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
  const auto lora = config.lora.rank > 0 ? std::optional{config.lora} : std::nullopt;
  std::vector<std::string> frozen_by_config;
  const auto freeze = [&] {
    for (const auto& [name, weight] : parameters.all()) {
      const auto selects = [&name = name](const std::string& prefix) {
        return is_under(name, prefix);
      };
      if (!weight.requires_grad() || std::ranges::none_of(config.freeze, selects)) continue;
      parameters.freeze(name);
      frozen_by_config.push_back(name);
    }
    quantize_frozen(parameters, config.frozen_dtype);
  };
  const auto backbone = saved_ ? saved_->load(parameters, config.model, lora, freeze)
                               : make_model(parameters, config.model);
  const TaskModel model{
      .parameters = parameters,
      .backbone = backbone,
      .labels = data.labels,
      .tokenizer = data.tokenizer,
      .reference = reference_ ? reference_->lookup(parameters.context()) : nullptr,
      .micro_batches = config.grad_accum,
      .preference_beta = config.preference_beta};
  BuiltModel built = build_task(task_, model, saved_, is_resumed_);
  for (const std::string& name : frozen_by_config) built.unsaved.erase(name);
  return built;
}

void ModelSource::keep_base(const std::filesystem::path& checkpoints) const {
  if (!lora_base_.valid()) return;
  if (is_base_a_checkpoint_) {
    lora_base_.get().keep_in(checkpoints);
    return;
  }
  hashing_ =
      std::async(std::launch::async | std::launch::deferred, [base = lora_base_] { base.wait(); });
}

void ModelSource::describe(const std::filesystem::path& folder, const Config& config,
                           const TaskData& data) const {
  if (own_model_) return;
  write_model_shape(folder / Checkpoint::kShape, config.model, data.labels);
  if (reference_) reference_->write(folder);
  if (config.model.settings) write_folder_settings(folder, true, *config.model.settings);
  if (lora_base_.valid())
    LoraFile{config.lora, lora_base_.get(), config.frozen_dtype}.write(folder / kLoraFile);
}

}  // namespace hs
