#include "src/tokenizer/tokenizer_files.h"

#include <algorithm>
#include <array>
#include <set>

#include "src/base/files.h"
#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/formats/json.h"
#include "src/formats/text_file.h"
#include "src/tokenizer/rules.h"
#include "src/tokenizer/steps.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

using Ids = std::vector<int32_t>;

constexpr const char* kSpecialTokensMap = "special_tokens_map.json";
constexpr const char* kAddedTokens = "added_tokens.json";
constexpr const char* kChatTemplate = "chat_template.jinja";
constexpr const char* kGenerationConfig = "generation_config.json";
constexpr const char* kModelConfig = "config.json";
/// It stands in for config.json in a folder that has none, such as a checkpoint.
constexpr const char* kTokenIds = "token_ids.json";

constexpr std::array kCopiedFiles{kTokenizerConfig, kSpecialTokensMap, kAddedTokens, kChatTemplate,
                                  kGenerationConfig};
/// The classes of transformers 4 that are written in Python read only these.
constexpr std::array kVocabularyFiles{"tokenizer.model", "spiece.model", "sentencepiece.bpe.model",
                                      kWordPieces,       kBpeVocabulary, kBpeMerges};

/// Older releases of transformers kept the generation config in config.json.
constexpr std::array kOlderGenerationKeys{"do_sample",
                                          "temperature",
                                          "top_k",
                                          "top_p",
                                          "typical_p",
                                          "num_beams",
                                          "min_length",
                                          "repetition_penalty",
                                          "no_repeat_ngram_size",
                                          "encoder_no_repeat_ngram_size",
                                          "bad_words_ids",
                                          "suppress_tokens",
                                          "begin_suppress_tokens",
                                          "forced_bos_token_id",
                                          "exponential_decay_length_penalty"};

/// For a tokenizer.json that comes alone, and so does not say which tokens end a text.
constexpr std::array kUsualEndNames{"<|endoftext|>", "<|end_of_text|>", "</s>", "<|im_end|>",
                                    "<|eot_id|>"};

std::optional<int32_t> first_of(const Ids& ids) {
  return ids.empty() ? std::nullopt : std::optional{ids.front()};
}

std::optional<int32_t> first_given(std::initializer_list<std::optional<int32_t>> candidates) {
  const auto* found = std::ranges::find_if(candidates, [](auto id) { return id.has_value(); });
  return found != candidates.end() ? *found : std::nullopt;
}

std::optional<int64_t> id_spelled(const std::string& digits) {
  const int64_t id = number_spelled<int64_t>(digits).value_or(-1);
  return id >= 0 && id < limits::kVocabulary ? std::optional{id} : std::nullopt;
}

const char* model_config_name(const TokenizerFiles& files) {
  return files.contents.contains(kModelConfig) ? kModelConfig : kTokenIds;
}

JsonInput nothing() { return JsonInput::parse("null", ""); }

JsonInput document_in(const TokenizerFiles& files, const char* name) {
  const auto& [folder, contents] = files;
  return contents.contains(name) ? JsonInput::parse(contents.at(name), folder / name) : nothing();
}

/// Null, or a name that is not empty. Older files wrap it in an object with the token's options.
JsonInput name_in(const JsonInput& token) {
  const JsonInput name = token.is_text() ? token : token["content"];
  return name && !name.text().empty() ? name : nothing();
}

class Declarations {
 public:
  explicit Declarations(TokenizerRules& rules) : rules_(rules), config_(rules.files) {}

  void apply() {
    add_listed_tokens();
    mark_special_tokens();
    const ConfigTokenIds model = ids_in(document(model_config_name(rules_.files)));
    const ConfigTokenIds generation = ids_in(document(kGenerationConfig));
    const std::optional<int32_t> eos = named("eos_token");
    if (!eos && config_.name_at("eos_token")) {
      config_.name_at("eos_token").reject("but tokenizer.json has no such token");
    }
    add_end_tokens(eos ? Ids{*eos} : Ids{});
    add_end_tokens(generation.eos.empty() ? model.eos : generation.eos);
    const bool guessed = rules_.end_tokens.empty();
    if (guessed) add_end_tokens(usual_end_tokens());

    SpecialTokens& special = rules_.special;
    special = {
        .bos = first_given({named("bos_token"), generation.bos, model.bos}),
        .eos = first_of(rules_.end_tokens),
        .pad = first_given({named("pad_token"), generation.pad, model.pad, usual_pad_token()}),
        .unk = first_given({named("unk_token"), special.unk})};
    const ConfigTokenIds implied{guessed ? first_given({special.bos, special.eos}) : special.bos,
                                 rules_.end_tokens, special.pad};
    rules_.config_ids = model.eos.empty() ? implied : model;
    rules_.chat_template = chat_template();
    const JsonInput side = config_["truncation_side"];
    rules_.truncates_start = side && side.text() == "left";
    rules_.cleans_up_spaces = rules_.segmenter && config_["clean_up_tokenization_spaces"].flag();
  }

 private:
  JsonInput document(const char* name) const { return document_in(rules_.files, name); }

  std::optional<int32_t> id_of(const std::string& token) const {
    if (rules_.added.contains(token)) return rules_.added.at(token).id;
    if (rules_.ids.contains(token)) return rules_.ids.at(token);
    return std::nullopt;
  }

  std::optional<int32_t> named(const std::string& key) const {
    const JsonInput name = config_.name_at(key);
    return name ? id_of(name.text()) : std::nullopt;
  }

  /// A token that tokenizer.json has keeps its id, and a new one may not take another's.
  int32_t id_for(const std::string& token, int64_t listed, const JsonInput& where) const {
    if (const std::optional<int32_t> known = id_of(token)) return *known;
    if (listed < std::ssize(rules_.spellings) && !rules_.spellings[listed].empty()) {
      where.reject("but tokenizer.json gives the id ", listed, " to ",
                   shortened(rules_.spellings[listed]), ", not to ", shortened(token));
    }
    return static_cast<int32_t>(listed);
  }

  void add_listed_tokens() {
    if (const JsonInput listed = config_["added_tokens_decoder"]) {
      for (const auto& [key, token] : listed.members()) {
        const std::optional<int64_t> id = id_spelled(key);
        if (!id) token.reject("but its key must be a token's id");
        rules_.add(AddedToken::read(token, id_for(token["content"].text(), *id, token)));
      }
    } else if (const JsonInput older = document(kAddedTokens)) {
      for (const auto& [token, id] : older.members()) {
        if (rules_.added.contains(token)) continue;
        if (std::ssize(token) > limits::kTokenBytes) id.reject("but that token is too long");
        rules_.add({.content = token,
                    .id = id_for(token, id.integer(0, limits::kVocabulary - 1), id),
                    .normalized = true});
      }
    }
  }

  /// transformers cuts a special token out of a text even if tokenizer.json does not say to.
  void mark_special(const JsonInput& token) {
    const JsonInput name = name_in(token);
    const std::optional<int32_t> id = name ? id_of(name.text()) : std::nullopt;
    if (!id) return;
    if (!rules_.added.contains(name.text())) {
      rules_.add(token.is_text() ? AddedToken{short_text(name), *id}
                                 : AddedToken::read(token, *id));
    }
    rules_.added.at(name.text()).special = true;
  }

  void mark_special_tokens() {
    for (const char* key : {"bos_token", "eos_token", "pad_token", "unk_token", "sep_token",
                            "cls_token", "mask_token"}) {
      mark_special(config_[key]);
    }
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      const JsonInput tokens = config_[key];
      if (tokens.is_list()) {
        for (const JsonInput& token : tokens.items()) mark_special(token);
      } else if (tokens) {
        for (const auto& [name, token] : tokens.members()) mark_special(token);
      }
    }
  }

  /// One id or a list. Configs keep their class's defaults and use -1 for none, so an id that the
  /// tokenizer lacks declares nothing.
  Ids ids_at(const JsonInput& value) const {
    Ids ids;
    if (!value) return ids;
    const std::vector<JsonInput> items = value.is_list() ? value.items() : std::vector{value};
    for (const JsonInput& item : items) {
      const auto id = static_cast<int32_t>(item.integer(INT32_MIN));
      if (id >= 0 && id < std::ssize(rules_.spellings)) ids.push_back(id);
    }
    return ids;
  }

  ConfigTokenIds ids_in(const JsonInput& config) const {
    return {first_of(ids_at(config["bos_token_id"])), ids_at(config["eos_token_id"]),
            first_of(ids_at(config["pad_token_id"]))};
  }

  Ids usual_end_tokens() const {
    Ids ids;
    for (const char* name : kUsualEndNames) {
      if (rules_.added.contains(name)) ids.push_back(rules_.added.at(name).id);
    }
    return ids;
  }

  /// Not for a BPE: Llama's is often given a <pad> that its model has no row for.
  std::optional<int32_t> usual_pad_token() const {
    return rules_.segmenter ? first_given({id_of("[PAD]"), id_of("<pad>")}) : std::nullopt;
  }

  void add_end_tokens(const Ids& ids) {
    std::set<int32_t> seen{rules_.end_tokens.begin(), rules_.end_tokens.end()};
    for (const int32_t id : ids) {
      if (seen.insert(id).second) rules_.end_tokens.push_back(id);
    }
  }

  std::optional<std::string> chat_template() const {
    const auto& files = rules_.files.contents;
    if (files.contains(kChatTemplate)) return files.at(kChatTemplate);
    const JsonInput templates = config_["chat_template"];
    if (!templates) return std::nullopt;
    if (!templates.is_list()) return templates.text();
    for (const JsonInput& entry : templates.items()) {
      if (entry["name"].text() == "default") return entry["template"].text();
    }
    return std::nullopt;
  }

  TokenizerRules& rules_;
  TokenizerConfig config_;
};

void adopt_older_generation_keys(TokenizerFiles& files) {
  const JsonInput model = document_in(files, kModelConfig);
  const auto is_there = [&](const char* key) { return model[key].is_set(); };
  if (files.contents.contains(kGenerationConfig) ||
      std::ranges::none_of(kOlderGenerationKeys, is_there))
    return;
  const Json config = Json::parse(files.contents.at(kModelConfig));
  Json generation;
  for (const auto& [key, value] : config.items()) {
    if (!value.is_null() &&
        (key.ends_with("_token_id") || std::ranges::count(kOlderGenerationKeys, key) > 0))
      generation[key] = value;
  }
  files.contents[kGenerationConfig] = to_document(generation);
}

/// Other programs stop where the generation config says, and know nothing of the template's token.
void declare_end_tokens(const TokenizerRules& rules, const fs::path& folder) {
  const auto& files = rules.files.contents;
  Json config = Json::parse(files.contains(kGenerationConfig) ? files.at(kGenerationConfig) : "{}");
  config["eos_token_id"] = rules.end_tokens;
  write_whole_file(folder / kGenerationConfig, to_document(config));
}

/// Whether transformers would go on past the end of a turn.
bool runs_past_turns(const TokenizerRules& rules) {
  if (!rules.turn_end.token) return false;
  const JsonInput declared = document_in(rules.files, kGenerationConfig)["eos_token_id"];
  if (!rules.files.contents.contains(kGenerationConfig)) {
    return std::ranges::count(rules.config_ids.eos, *rules.turn_end.token) == 0;
  }
  if (!declared) return true;
  return std::ranges::none_of(
      declared.is_list() ? declared.items() : std::vector{declared},
      [&](const JsonInput& id) { return id.integer(INT32_MIN) == *rules.turn_end.token; });
}

}  // namespace

TokenizerConfig::TokenizerConfig(const TokenizerFiles& files)
    : config_(document_in(files, kTokenizerConfig)),
      // transformers reads the older files only where the config does not list the added tokens.
      older_names_(config_["added_tokens_decoder"] ? nothing()
                                                   : document_in(files, kSpecialTokensMap)) {}

JsonInput TokenizerConfig::operator[](const std::string& key) const {
  return older_names_[key] ? older_names_[key] : config_[key];
}

JsonInput TokenizerConfig::name_at(const std::string& key) const { return name_in((*this)[key]); }

JsonInput model_config(const TokenizerFiles& files) { return document_in(files, kModelConfig); }

JsonInput generation_config(const TokenizerFiles& files) {
  return document_in(files, kGenerationConfig);
}

TokenizerFiles read_tokenizer_files(const fs::path& folder) {
  TokenizerFiles files{folder};
  const auto read = [&](const std::string& name) {
    const fs::path path = folder / name;
    if (fs::exists(fs::symlink_status(path)))
      files.contents[name] = read_document(path, limits::kJsonBytes);
  };
  for (const char* name : kCopiedFiles) read(name);
  for (const char* name : {kModelConfig, kTokenIds}) read(name);
  for (const char* name : kVocabularyFiles) {
    if (fs::is_regular_file(folder / name))
      files.contents[name] = read_file(folder / name, limits::kTokenizerBytes);
  }
  adopt_older_generation_keys(files);
  return files;
}

void apply_tokenizer_files(TokenizerRules& rules) { Declarations{rules}.apply(); }

void write_tokenizer_files(const TokenizerRules& rules, const fs::path& folder) {
  const auto& files = rules.files.contents;
  for (const auto& [name, contents] : files) {
    if (name != kModelConfig && name != kTokenIds) write_whole_file(folder / name, contents);
  }
  if (runs_past_turns(rules)) declare_end_tokens(rules, folder);
  const char* source = model_config_name(rules.files);
  if (!files.contains(source) || fs::exists(folder / kModelConfig)) return;
  const Json config = Json::parse(files.at(source));
  Json ids = Json::object();
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (config.contains(key)) ids[key] = config[key];
  }
  write_whole_file(folder / kTokenIds, to_document(ids));
}

fs::path chat_template_path(const TokenizerFiles& files) {
  return files.folder / (files.contents.contains(kChatTemplate) ? kChatTemplate : kTokenizerConfig);
}

bool is_tokenizer_file(const fs::path& path) {
  const std::string name = path.filename();
  return name == kTokenizerJson || name == kTokenIds ||
         std::ranges::count(kCopiedFiles, name) > 0 ||
         std::ranges::count(kVocabularyFiles, name) > 0;
}

}  // namespace hs
