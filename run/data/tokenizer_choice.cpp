#include "run/data/tokenizer_choice.h"

#include <algorithm>

#include "models/loading/folder.h"
#include "run/data/examples.h"
#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/data/record_files.h"
#include "src/formats/json_input.h"

namespace hs {
namespace {

/// `byte`, or `char` with the characters of the run's data.
Tokenizer new_tokenizer(const Config& config, const RunFiles& files, const Task* task) {
  const TokenizerChoice choice = config.data.tokenizer.value_or(TokenizerChoice{});
  if (task && !task->is_next_token) {
    if (!config.data.tokenizer && config.init_from) {
      throw InputError{
          "the model has no tokenizer; put its tokenizer.json into its folder, or name one"};
    }
    if (choice.kind == Tokenizer::Kind::characters) {
      throw InputError{"only next-token prediction takes its characters from the data; try auto"};
    }
  }
  DataFiles texts = files.training;
  if (!files.validation.are_tokens)
    std::ranges::copy(files.validation.inputs, std::back_inserter(texts.inputs));
  if (!task) return make_tokenizer(choice, texts);
  return make_tokenizer(choice, texts, [&](const InputFile& file, const TakeText& take) {
    read_record_file(file, record_options(config.data, *task), [&](const Record& record) {
      const Document document = record.document();
      take(document.text + document.prompt + document.completion);
    });
  });
}

using Misfit = std::optional<std::string>;

// Vocabularies are rounded up for speed: Qwen2.5's by 399 ids, and Phi-2's by 905.
constexpr int64_t kMostPadding = 1024;

Misfit against_size(const Tokenizer& tokenizer, int64_t model_size, int64_t most_padding) {
  // Gemma 3's text models share a tokenizer whose last token only the larger ones have.
  const auto last = static_cast<int32_t>(tokenizer.vocab_size() - 1);
  if (last == model_size && tokenizer.token_text(last) == "<image_soft_token>") return std::nullopt;
  const int64_t spare = model_size - tokenizer.vocab_size();
  if (spare >= 0 && spare <= most_padding) return std::nullopt;
  return concatenate("it has ", tokenizer.vocab_size(), " tokens, and the model ", model_size);
}

Misfit against_id(const Tokenizer& tokenizer, const char* key, int64_t id) {
  if (id >= tokenizer.vocab_size()) {
    return concatenate("the model's ", key, " is ", id, ", which it does not have");
  }
  const std::string& token = tokenizer.token_text(static_cast<int32_t>(id));
  const bool looks_special = token.size() > 2 && (token[0] == '<' || token[0] == '[');
  if (looks_special) return std::nullopt;
  return concatenate("the model's ", key, " is ", id, ", which to it is the ordinary token \"",
                     shortened(token), '"');
}

Misfit against_declared_ids(const Tokenizer& tokenizer, const JsonInput& config, int64_t size) {
  for (const char* key : {"eos_token_id", "bos_token_id"}) {
    const JsonInput value = config[key];
    if (!value) continue;
    for (const JsonInput& item : value.is_list() ? value.items() : std::vector{value}) {
      const int64_t id = item.integer(INT32_MIN);
      if (id < 0 || id >= size) continue;  // a default that was left in the config
      if (Misfit misfit = against_id(tokenizer, key, id)) return misfit;
    }
  }
  return std::nullopt;
}

Misfit misfit_of(const Tokenizer& tokenizer, TokenizerOrigin origin, const SavedModel& model) {
  bool is_own = origin == TokenizerOrigin::models_folder;
  if (const auto own =
          is_own ? std::nullopt : if_supported([&] { return model.tokenizer(); }, nullptr)) {
    const TokenizerDifference difference = difference_between(tokenizer, *own);
    if (!difference.is_slight()) {
      return concatenate(difference.differing,
                         " of its ids mean something else to the model's own");
    }
    is_own = true;
  }
  const int64_t size = model.config().vocab_size;
  const std::filesystem::path config = model.folder() / hugging_face::kConfigFile;
  if (!std::filesystem::exists(config)) {  // a run may choose a vocabulary of any size
    return is_own ? std::nullopt : against_size(tokenizer, size, limits::kVocabulary);
  }
  const bool is_bpe = tokenizer.kind() == Tokenizer::Kind::bpe;
  if (is_own && !is_bpe) return std::nullopt;  // such a run's export
  if (Misfit misfit = against_size(tokenizer, size, kMostPadding)) return misfit;
  return is_bpe ? against_declared_ids(tokenizer, JsonInput::read(config), size) : std::nullopt;
}

}  // namespace

std::optional<Tokenizer> choose_tokenizer(const Config& config, const RunFiles& files,
                                          const ModelsTokenizer& models, const Task* task,
                                          const Logger& log) {
  return blaming(config, "data.tokenizer", [&]() -> std::optional<Tokenizer> {
    const DataConfig& data = config.data;
    if (models.binding) return models.load();
    const TokenizerChoice choice = data.tokenizer.value_or(TokenizerChoice{});
    if (choice.kind == Tokenizer::Kind::bpe) return make_tokenizer(choice, {});
    const bool must_be_own = data.path && !data.tokenizer && !files.training.are_tokens;
    std::optional<Tokenizer> own = must_be_own ? models.load() : if_supported(models.load, log);
    if (files.training.are_tokens) return own ? own : tokenizer_beside(files.training, log);
    if (own && (!data.tokenizer || own->kind() == choice.kind)) return own;
    if (own) warn(log, "data.tokenizer is not that of model.init_from, which auto would take");
    if (!data.path && choice.kind == Tokenizer::Kind::characters) return std::nullopt;
    return new_tokenizer(config, files, task);
  });
}

void warn_of_misfit(const Tokenizer& tokenizer, TokenizerOrigin origin, const SavedModel& model,
                    const Logger& log) {
  if (const Misfit misfit = misfit_of(tokenizer, origin, model)) {
    warn(log, "the tokenizer does not seem to be the one that ", model.folder().string(),
         " was trained with: ", *misfit, "; use the tokenizer.json that came with it");
  }
}

}  // namespace hs
