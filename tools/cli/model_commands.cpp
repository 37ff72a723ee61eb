// eval, generate and export: the commands that start from a saved model.
#include <algorithm>
#include <cmath>
#include <iostream>

#include "halfstep/halfstep.h"
#include "run/tasks/language_model.h"
#include "run/tasks/tokenizer_fit.h"
#include "run/training/evaluate.h"
#include "src/base/utf8.h"
#include "src/data/text_encoding.h"
#include "src/formats/checkpoint.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace hs {
namespace {

constexpr int64_t kLongestDefaultSequence = 1024;
constexpr int64_t kDefaultBatchTokens = 4096;

Device device_with_room(const SavedModel& saved, const ModelArguments& arguments,
                        Console& console) {
  const Device device = device_for(arguments.device, console);
  require_room(device, saved.config(), sizeof(float));
  return device;
}

struct LoadedModel {
  LoadedModel(const SavedModel& saved, const ModelArguments& arguments, Console& console)
      : context(device_with_room(saved, arguments, console), {.log = console.logger()}),
        parameters(context, chosen_precision(arguments.precision, context.device())),
        model(parameters, saved.config()) {
    saved.load_into(parameters);
    console.log(LogLevel::info,
                fmt::format("model: {}, {} parameters, on {} in {}", saved.folder().string(),
                            parameters.count(), to_string(context.device()),
                            name_of(parameters.amp().precision())));
  }

  Context context;
  Parameters parameters;
  TinyTransformer model;
};

Tokenizer named_tokenizer(const std::string& name) {
  const TokenizerChoice choice = tokenizer_named(name);
  if (choice.kind == Tokenizer::Kind::characters) {
    throw InputError{
        "--tokenizer char needs the text that the model was trained on; name a tokenizer.json"};
  }
  return make_tokenizer(choice, {});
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

/// The config of the run that wrote the model, unless it is a Hugging Face folder.
std::optional<Config> run_config(const SavedModel& saved) {
  if (!std::filesystem::exists(saved.folder() / Checkpoint::kManifest)) return std::nullopt;
  return load_config(Checkpoint{saved.folder()}.file(Checkpoint::kConfig));
}

Tokens tokens_to_score(const SavedModel& saved, const std::optional<Config>& run,
                       const ModelArguments& model, const std::string& data, const Logger& log) {
  const auto tokenizer = [&] { return tokenizer_for(saved, model, log); };
  if (data.empty()) {
    const bool has_tokens = run && std::ranges::count(run->from_program, ProgramPart::data) == 0;
    Tokens validation =
        has_tokens ? load_corpus(*run, log, {tokenizer, true}).validation : Tokens{};
    if (validation.size() == 0) {
      throw InputError{"this model has no validation data of its own; pass --data"};
    }
    return validation;
  }
  const DataFiles files = find_data_files(data, log, {run ? run->data.reading : Reading::current});
  Tokens tokens =
      read_tokens(files, files.are_tokens ? if_supported(tokenizer, log) : tokenizer(), log);
  if (tokens.size() < 2) throw InputError{"--data: " + data + " has under 2 tokens"};
  return tokens;
}

/// Without a prompt, a text starts as one does after another.
std::vector<int32_t> prompt_ids(const Tokenizer& tokenizer, const std::string& prompt) {
  try {
    std::vector<int32_t> ids = tokenizer.encode(prompt);
    if (!ids.empty()) return ids;
    return tokenizer.end_tokens().empty() ? tokenizer.encode("\n")
                                          : std::vector{tokenizer.end_tokens().front()};
  } catch (const InputError& error) {
    throw InputError{std::string{"--prompt: "} + error.what()};
  }
}

}  // namespace

int eval_command(const ModelArguments& model, const EvalArguments& arguments, Console& console) {
  const SavedModel saved{model.folder, console.logger()};
  const TransformerConfig& shape = saved.config();
  const std::optional<Config> run = run_config(saved);
  const int64_t seq_len = arguments.seq_len.value_or(
      run ? run->data.seq_len : std::min(shape.max_seq_len, kLongestDefaultSequence));
  if (shape.position == Position::learned && seq_len > shape.max_seq_len) {
    throw InputError{
        fmt::format("--seq-len is {}, but the model has {} positions", seq_len, shape.max_seq_len)};
  }
  const Tokens tokens = tokens_to_score(saved, run, model, arguments.data, console.logger());
  const LoadedModel loaded{saved, model, console};
  const int64_t rows =
      arguments.batch_size.value_or(std::max<int64_t>(1, kDefaultBatchTokens / seq_len));
  const Evaluation result =
      evaluate(loaded.parameters, {[&](const Batch& batch) { return loaded.model.loss(batch); }},
               consecutive_sequences(tokens, {rows, seq_len, shape.vocab_size}));
  const float perplexity = std::exp(result.loss);
  if (arguments.json) {
    std::cout << to_document({{"model", saved.folder().string()},
                              {"device", to_string(loaded.context.device())},
                              {"precision", name_of(loaded.parameters.amp().precision())},
                              {"seq_len", std::min(seq_len, result.counted)},
                              {"tokens", result.counted},
                              {"loss", number(result.loss)},
                              {"perplexity", number(perplexity)}});
    return 0;
  }
  print_row("tokens", fmt::format("{} of {}", result.counted, tokens.size()));
  print_row("loss", fmt::format("{:.4f}", result.loss));
  print_row("perplexity", fmt::format("{:.3f}", perplexity));
  return 0;
}

int generate_command(const ModelArguments& model, const GenerateArguments& arguments,
                     Console& console) {
  const SavedModel saved{model.folder, console.logger()};
  const std::optional<Tokenizer> tokenizer = tokenizer_for(saved, model, console.logger());
  if (!tokenizer) throw InputError{saved.folder().string() + " has no tokenizer; pass --tokenizer"};
  const std::vector<int32_t> prompt = prompt_ids(*tokenizer, arguments.prompt);
  if (const int64_t window = saved.config().max_seq_len; std::ssize(prompt) > window) {
    console.log(LogLevel::warning,
                fmt::format("the model sees only the last {} of the prompt's {} tokens", window,
                            prompt.size()));
  }
  const LoadedModel loaded{saved, model, console};

  Utf8Stream stream;
  std::string unprinted = arguments.prompt;  // until the first token, after the log of kernels
  GenerateOptions options = arguments.options;
  options.vocab_size = tokenizer->vocab_size();
  options.end_tokens = tokenizer->end_tokens();
  options.on_token = [&](int32_t id) {
    std::cout << stream.add(std::exchange(unprinted, {}) + tokenizer->decode_continuation({&id, 1}))
              << std::flush;
  };
  const Autocast autocast{loaded.context, loaded.parameters.amp()};
  generate(loaded.model, prompt, options);
  std::cout << stream.add(unprinted) << stream.finish() << '\n';
  return 0;
}

int export_command(const ModelArguments& model, const ExportArguments& arguments,
                   Console& console) {
  const SavedModel saved{model.folder, console.logger()};
  const std::optional<Tokenizer> tokenizer = tokenizer_for(saved, model, console.logger());
  if (!tokenizer) {
    console.log(LogLevel::warning, "the model has no tokenizer; --tokenizer adds one");
  }
  const LoadedModel loaded{saved, {.device = "cpu", .precision = Precision::fp32}, console};
  export_to_hugging_face(arguments.out, loaded.parameters, saved.config(),
                         {tokenizer, dtype_of(arguments.precision.value_or(Precision::fp32))});
  print_row("folder", arguments.out);
  return 0;
}

}  // namespace hs
