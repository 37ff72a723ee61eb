#include "run/inference/loaded_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "halfstep/precision.h"
#include "run/data/record_data.h"
#include "run/inference/asking.h"
#include "run/training/devices.h"
#include "run/training/generation_config.h"
#include "run/training/open_model.h"
#include "run/training/task_choice.h"
#include "src/base/require.h"
#include "src/formats/checkpoint.h"
#include "src/nn/parameter_store.h"

namespace hs {
namespace {

Device device_with_room(const OpenedModel& model) {
  const Device device = model.device(model.options.log);
  require_room(device, model.saved.config(),
               model.saved.frozen_dtype() == FrozenType::automatic ? 2 : 0.5);
  return device;
}

Tokenizer named_tokenizer(const std::string& name) {
  const TokenizerChoice choice = tokenizer_named(name);
  if (choice.kind == Tokenizer::Kind::characters) {
    throw InputError{
        "--tokenizer char needs the text that the model was trained on; name a tokenizer.json"};
  }
  return make_tokenizer(choice, {});
}

}  // namespace

OpenedModel::OpenedModel(ModelOptions asked)
    : options(std::move(asked)),
      saved(open_model(options.folder, options.log,
                       options.best ? RunCheckpoint::best : RunCheckpoint::newest, options.base)) {
  if (std::filesystem::exists(saved.folder() / Checkpoint::kManifest)) {
    run = load_config(Checkpoint{saved.folder()}.file(Checkpoint::kConfig));
  }
  if (options.task) {
    task = *options.task;
    require(task.build != nullptr, "Task", "it needs a build function");
    require_fit(fit_of(task, saved.config()) != Fit::none,
                "the task " + task.name + " needs a " + task.models);
  } else {
    const bool is_named = run && run->task && !is_from_program(ProgramPart::task);
    task = is_named ? task_named(*run->task) : natural_task(saved.config());
  }
  if (const auto adapt = task.adapt) adapt(task, saved.config());
  reference = ReferenceScores::attach(
      task, [run = run, saved = saved] { return run ? open_starting_model(*run, saved) : saved; });
  if (reference && run) reference->read(saved.folder());
  data = way_of_asking(*this);
}

bool OpenedModel::is_from_program(ProgramPart part) const {
  return run && std::ranges::count(run->from_program, part) > 0;
}

Device OpenedModel::device(const Logger& log) const {
  return options.device ? *options.device : chosen_device({}, log);
}

void OpenedModel::score_references() const {
  if (!reference) return;
  Config scoring = run.value_or(Config{});
  scoring.device = device();
  scoring.precision = precision_on(*scoring.device);
  reference->score_missing(scoring, options.log);
}

std::optional<Tokenizer> OpenedModel::tokenizer() const {
  const bool is_own = options.tokenizer.empty();
  std::optional<Tokenizer> found = is_own ? saved.tokenizer() : named_tokenizer(options.tokenizer);
  if (found) {
    warn_of_misfit(*found, is_own ? TokenizerOrigin::models_folder : TokenizerOrigin::elsewhere,
                   saved, options.log);
  }
  return found;
}

ExampleOptions OpenedModel::example_options(const RecordFields& fields,
                                            std::optional<int64_t> seq_len) const {
  require_positions(seq_len);
  const std::optional<Tokenizer> found = tokenizer();
  if (!found) throw input_error(saved.folder().string(), " has no tokenizer; pass --tokenizer");
  ExampleOptions reading =
      hs::example_options({.model = saved.config(), .data = data}, task, *found, saved.labels());
  reading.records.usual_fields = std::exchange(reading.records.fields, fields);
  const bool was_cut = run && !run->chooses(Choice::seq_len);
  reading.seq_len = seq_len.value_or(was_cut ? run->data.seq_len : saved.config().max_seq_len);
  reading.in_parallel = !options.task;
  reading.seq_len_name = "--seq-len";
  return reading;
}

GenerateOptions OpenedModel::generation(const Tokenizer& own, const SamplingChoices& chosen,
                                        GenerateOptions defaults) const {
  const bool follows = !options.ignore_generation_config;
  GenerateOptions result =
      follows ? with_generation_config(std::move(defaults), own) : std::move(defaults);
  // Many a decoder's max_length only repeats its number of positions.
  const bool is_whole_model = saved.config().inputs().kind == ModelKind::decoder &&
                              result.max_length >= saved.config().max_seq_len;
  if (chosen.max_tokens || is_whole_model) result.max_length = INT64_MAX;
  if (result.max_length != INT64_MAX) result.max_tokens = result.max_length;
  result.max_tokens = chosen.max_tokens.value_or(result.max_tokens);
  result.temperature = chosen.temperature.value_or(result.temperature);
  result.top_k = chosen.top_k.value_or(result.top_k);
  result.top_p = chosen.top_p.value_or(result.top_p);
  result.seed = chosen.seed.value_or(0);
  result.vocab_size = own.vocab_size();
  result.end_tokens = own.end_tokens();
  if (follows) require_generation_config_followed(own, result.temperature > 0);
  return result;
}

std::optional<Precision> OpenedModel::precision_of_full_fine_tune() const {
  return run && run->init_from && !saved.lora() ? run->precision : std::nullopt;
}

std::optional<Precision> OpenedModel::precision_on(Device device) const {
  const std::optional<Precision> trained = precision_of_full_fine_tune();
  if (options.precision || !device.is_cuda() || !trained || dtype_of(*trained) == DType::bf16)
    return options.precision;
  return *trained == Precision::fp16 ? Precision::fp16 : Precision::fp32;
}

void OpenedModel::require_positions(std::optional<int64_t> seq_len) const {
  const TransformerConfig& shape = saved.config();
  require(seq_len.value_or(1) > 0, "--seq-len", "it must be positive");
  if (!seq_len || shape.position != Position::learned || *seq_len <= shape.max_seq_len) return;
  throw input_error("--seq-len is ", *seq_len, ", but the model has ", shape.max_seq_len,
                    " positions");
}

void OpenedModel::require_fit(bool fits, const std::string& advice) const {
  if (!fits) refuse(saved.folder().native(), "it is ", describe_kind(saved.config()), "; ", advice);
}

void OpenedModel::require_head() const {
  const std::string& folder = saved.folder().native();
  require(options.task || !is_from_program(ProgramPart::task), folder,
          "it was trained for a program's own task, which only that program can evaluate or "
          "predict with");
  require(has_head_for(task, saved.config()), folder, "it has no head ",
          task.labels_of && task.head != HeadKind::tags ? "that chooses one label for a text"
                                                        : "for the task " + task.name,
          "; train one with task: ", task.name, ", or get embeddings with predict --embed");
}

LoadedModel::LoadedModel(const OpenedModel& model, const std::optional<Tokenizer>& tokenizer,
                         ModelUse use)
    : context(device_with_room(model), {.log = only_warnings(model.options.log)}),
      parameters(context,
                 chosen_precision(model.precision_on(context.device()), context.device())) {
  const SavedModel& saved = model.saved;
  // Frozen, a matrix is stored once, in the compute type. But autocast reads tables in fp32.
  const bool has_exact_tables = !saved.lora() && saved.dtype() == DType::fp32;
  const auto freeze_matrices = [&] {
    const std::vector<NamedTensor>& all = parameters.all();
    for (size_t i = 0; i < all.size(); ++i) {
      const bool is_table = ParameterStore::of(parameters).matrix_rows(i).empty();
      if (all[i].tensor.rank() > 1 && !(is_table && has_exact_tables))
        parameters.freeze(all[i].name);
    }
  };
  TaskModel base{parameters, saved.load(parameters, saved.config(), saved.lora(), freeze_matrices),
                 saved.labels(), tokenizer, use == ModelUse::evaluation};
  if (model.reference && base.needs_loss) base.reference = model.reference->lookup(context);
  if (model.run) base.preference_beta = model.run->preference_beta;
  inform(model.options.log, "model: ", saved.folder().string(),
         saved.lora() ? " over " + saved.base().string() : "", ", ", parameters.count(),
         " parameters, on ", to_string(context.device()), " in ",
         name_of(parameters.amp().precision()));
  log_mismatch(saved, model.options.log);
  objective = build_task(model.task, base, saved, true).objective;
}

std::string LoadedModel::advice_on_overflow() const {
  if (parameters.amp().dtype() != DType::fp16) return "";
  return fmt::format("; the model's values may be too large for fp16, so try --precision {}",
                     why_unsupported(context, Precision::bf16) ? "fp32" : "bf16");
}

}  // namespace hs
