#include "tools/cli/loaded_model.h"

#include "halfstep/error.h"
#include "halfstep/precision.h"
#include "run/tasks/example_task.h"
#include "run/tasks/model_source.h"
#include "run/tasks/tokenizer_fit.h"
#include "src/data/text_encoding.h"
#include "tools/cli/common.h"

namespace hs {
namespace {

Device device_with_room(const SavedModel& saved, const ModelArguments& arguments,
                        Console& console) {
  const Device device = device_for(arguments.device, console);
  require_room(device, saved.config(), sizeof(float));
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

SavedModel open_model(const ModelArguments& arguments, Console& console) {
  SavedModel saved{arguments.folder, console.logger(),
                   arguments.best ? RunCheckpoint::best : RunCheckpoint::newest};
  if (!arguments.base.empty()) saved.set_base(arguments.base);
  return saved;
}

std::optional<Tokenizer> tokenizer_for(const SavedModel& saved, const ModelArguments& arguments,
                                       const Logger& log) {
  const bool is_own = arguments.tokenizer.empty();
  std::optional<Tokenizer> tokenizer =
      is_own ? saved.tokenizer() : named_tokenizer(arguments.tokenizer);
  if (tokenizer) {
    warn_of_misfit(*tokenizer, is_own ? TokenizerOrigin::models_folder : TokenizerOrigin::elsewhere,
                   saved, log);
  }
  return tokenizer;
}

Tokenizer required_tokenizer(const SavedModel& saved, const ModelArguments& arguments,
                             const Logger& log) {
  const std::optional<Tokenizer> tokenizer = tokenizer_for(saved, arguments, log);
  if (!tokenizer) throw InputError{saved.folder().string() + " has no tokenizer; pass --tokenizer"};
  return *tokenizer;
}

std::optional<Config> run_config(const SavedModel& saved) {
  if (!std::filesystem::exists(saved.folder() / Checkpoint::kManifest)) return std::nullopt;
  return load_config(Checkpoint{saved.folder()}.file(Checkpoint::kConfig));
}

void require_fit(bool fits, const SavedModel& saved, const std::string& advice) {
  require(fits, saved.folder().native(), "it is ", describe_kind(saved.config()), "; ", advice);
}

void require_head(const SavedModel& saved) {
  require(!(saved.config().inputs().kind == ModelKind::encoder) || !saved.labels().empty(),
          saved.folder().native(),
          "it has no head that chooses one label for a text; train one with classify.yaml, or get "
          "embeddings with predict --embed");
}

ExampleOptions example_options(const SavedModel& saved, RecordUse use, const RecordFields& fields,
                               std::optional<int64_t> seq_len) {
  const TransformerConfig& shape = saved.config();
  if (shape.position == Position::learned && seq_len.value_or(1) > shape.max_seq_len) {
    refuse("--seq-len", "the model has only ", shape.max_seq_len, " positions");
  }
  const std::optional<Config> run = run_config(saved);
  return {use, fields.empty() && run ? run->data.fields : fields, shape,
          seq_len.value_or(run ? run->data.seq_len : shape.max_seq_len), "--seq-len"};
}

LoadedModel::LoadedModel(const SavedModel& saved, const ModelArguments& arguments, Console& console,
                         Adapters adapters)
    : context(device_with_room(saved, arguments, console), {.log = console.logger()}),
      parameters(context, chosen_precision(arguments.precision, context.device())),
      model(saved.load(parameters, saved.config(),
                       adapters == Adapters::apart ? saved.lora() : std::nullopt)) {
  console.log(LogLevel::info,
              fmt::format("model: {}{}, {} parameters, on {} in {}", saved.folder().string(),
                          saved.lora() ? " over " + saved.base().string() : "", parameters.count(),
                          to_string(context.device()), name_of(parameters.amp().precision())));
  log_mismatch(saved, console.logger());
}

std::string advice_on_overflow(const LoadedModel& loaded) {
  if (loaded.parameters.amp().dtype() != DType::fp16) return "";
  return fmt::format("; the model's values may be too large for fp16, so try --precision {}",
                     why_unsupported(loaded.context, Precision::bf16) ? "fp32" : "bf16");
}

}  // namespace hs
