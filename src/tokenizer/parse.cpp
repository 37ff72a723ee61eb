// Reads a tokenizer.json. Whatever in it would change the ids and is not implemented is refused.
#include <algorithm>
#include <utility>

#include "src/base/limits.h"
#include "src/base/utf8.h"
#include "src/formats/json_input.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

constexpr const char* kOnlyByteLevel = "but only byte-level BPE is supported";
const std::string kTooLong =
    "of over " + std::to_string(limits::kTokenizerSteps) + " items, the limit";

/// The words of GPT-2, which the ByteLevel pre-tokenizer has built in.
constexpr const char* kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// The steps of a Sequence, or `stage` itself, or none.
std::vector<JsonInput> steps_of(const JsonInput& stage, const std::string& list) {
  if (!stage) return {};
  std::vector<JsonInput> steps =
      stage["type"].text() == "Sequence" ? stage[list].items() : std::vector{stage};
  if (std::ssize(steps) > limits::kTokenizerSteps) stage[list].reject(kTooLong);
  return steps;
}

/// Nothing if `token` is not spelled in bytes, so that no word can ever be it.
std::optional<std::string> bytes_spelled(const std::string& token) {
  static const auto by_spelling = [] {
    std::unordered_map<char32_t, char> bytes;
    for (int byte = 0; byte < 256; ++byte) bytes[spelling_of(byte)] = static_cast<char>(byte);
    return bytes;
  }();
  std::string bytes;
  bool spelled = true;
  for_each_character(token, [&](char32_t code, size_t /*offset*/) {
    const auto found = by_spelling.find(code);
    spelled &= found != by_spelling.end();
    if (spelled) bytes += found->second;
  });
  return spelled ? std::optional{bytes} : std::nullopt;
}

class Parser {
 public:
  Parser(std::string json, const std::string& name)
      : root_(JsonInput::parse(json, name)), model_(root_["model"]), rules_{std::move(json)} {}

  TokenizerRules parse() && {
    check_model();
    for (const JsonInput& step : steps_of(root_["normalizer"], "normalizers")) {
      step["type"].reject("but no normalizer is supported");
    }
    for (const JsonInput& step : steps_of(root_["pre_tokenizer"], "pretokenizers")) read_cut(step);
    read_vocabulary();
    read_merges();
    if (root_["added_tokens"]) read_added_tokens();
    for (const JsonInput& step : steps_of(root_["post_processor"], "processors")) {
      read_template(step);
    }
    if (byte_level_) read_byte_ids();
    rules_.kind = kind();
    return std::move(rules_);
  }

 private:
  void check_model() const {
    const JsonInput type = model_["type"];
    // Old files name no type, and are known by their members.
    if (!type && model_["max_input_chars_per_word"]) {
      model_.reject(std::string{"of type WordPiece, "} + kOnlyByteLevel);
    }
    if (!type && model_["unk_id"]) model_.reject(std::string{"of type Unigram, "} + kOnlyByteLevel);
    if (type ? type.text() != "BPE" : !model_["merges"]) type.reject(kOnlyByteLevel);
    if (model_["byte_fallback"].flag()) {
      model_["byte_fallback"].reject(std::string{"as in SentencePiece, "} + kOnlyByteLevel);
    }
    for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
      const JsonInput value = model_[key];
      if (value && !(value.is_text() && value.text().empty())) {
        value.reject("which is not supported");
      }
    }
  }

  void read_cut(const JsonInput& step) {
    const std::string& type = step["type"].text();
    if (byte_level_) step["type"].reject("but ByteLevel must come last");
    if (type == "ByteLevel") {
      byte_level_ = true;
      TokenizerRules::Cut cut{.add_space = step["add_prefix_space"].flag(true)};
      if (step["use_regex"].flag(true)) cut.pattern.emplace(kGpt2Words);
      if (cut.pattern || cut.add_space) rules_.cuts.push_back(cut);
    } else if (type == "Digits") {
      rules_.cuts.push_back({Pattern{step["individual_digits"].flag() ? R"(\p{N})" : R"(\p{N}+)"}});
    } else if (type == "Split") {
      if (step["behavior"].text() != "Isolated") {
        step["behavior"].reject("but only Isolated is supported");
      }
      const JsonInput regex = step["pattern"]["Regex"];
      rules_.cuts.push_back(
          {regex ? Pattern{regex.text()} : Pattern::any_of({step["pattern"]["String"].text()})});
    } else {
      step["type"].reject("but only ByteLevel, Split and Digits are supported");
    }
  }

  int32_t define(const JsonInput& json_id, const std::string& spelling, const std::string& text) {
    const auto id = static_cast<int32_t>(json_id.integer(0, limits::kVocabulary - 1));
    if (id >= std::ssize(rules_.texts)) rules_.texts.resize(id + 1);
    rules_.spellings.resize(rules_.texts.size());
    rules_.texts[id] = text;
    rules_.spellings[id] = spelling;
    return id;
  }

  void read_vocabulary() {
    for (const auto& [token, json_id] : model_["vocab"].members()) {
      const std::optional<std::string> text = byte_level_ ? bytes_spelled(token) : token;
      spelled_ids_[token] = define(json_id, token, text.value_or(token));
      if (text) rules_.ids[*text] = spelled_ids_[token];
    }
    rules_.whole_words = model_["ignore_merges"].flag();
  }

  int32_t id_of(const std::string& token, const JsonInput& where) const {
    const auto found = spelled_ids_.find(token);
    if (found == spelled_ids_.end()) where.reject("but the vocabulary has no token " + token);
    return found->second;
  }

  void read_merges() {
    for (const JsonInput& merge : model_["merges"].items()) {
      const auto [left, right] = pair_of(merge);
      rules_.merges.add(id_of(left, merge), id_of(right, merge), id_of(left + right, merge));
    }
  }

  /// "a b" in older files, ["a", "b"] in newer ones.
  static std::pair<std::string, std::string> pair_of(const JsonInput& merge) {
    if (merge.is_text()) {
      const std::string& text = merge.text();
      if (const size_t space = text.find(' '); space != std::string::npos) {
        return {text.substr(0, space), text.substr(space + 1)};
      }
    } else if (const std::vector<JsonInput> pair = merge.items(); pair.size() == 2) {
      return {pair[0].text(), pair[1].text()};
    }
    merge.reject("but must be two tokens");
  }

  void read_added_tokens() {
    std::array<std::vector<std::string>, 2> rounds;  // those that are not "normalized" go first
    for (const JsonInput& token : root_["added_tokens"].items()) {
      for (const char* option : {"single_word", "lstrip", "rstrip"}) {
        if (token[option].flag()) token[option].reject("which is not supported");
      }
      const std::string& text = token["content"].text();
      rules_.added_ids[text] = define(token["id"], text, text);
      rounds[token["normalized"].flag() ? 1 : 0].push_back(text);
    }
    for (const std::vector<std::string>& texts : rounds) {
      if (!texts.empty()) rules_.added_patterns.push_back(Pattern::any_of(texts));
    }
  }

  void read_template(const JsonInput& step) {
    const std::string& type = step["type"].text();
    if (type == "ByteLevel") return;  // it changes only offsets
    if (type != "TemplateProcessing") {
      step["type"].reject("but only ByteLevel and TemplateProcessing are supported");
    }
    std::vector<int32_t>* side = &rules_.prefix;
    for (const JsonInput& part : step["single"].items()) {
      if (part["Sequence"]) {
        side = &rules_.suffix;
        continue;
      }
      const JsonInput token = step["special_tokens"][part["SpecialToken"]["id"].text()];
      for (const JsonInput& id : token["ids"].items()) {
        if (std::ssize(*side) == limits::kTokenizerSteps) step["single"].reject(kTooLong);
        side->push_back(static_cast<int32_t>(id.integer(0, std::ssize(rules_.texts) - 1)));
      }
    }
  }

  // Some vocabularies lack a few bytes. Unless they name an unknown token, those are left out.
  void read_byte_ids() {
    const JsonInput unknown = model_["unk_token"];
    for (int byte = 0; byte < 256; ++byte) {
      const auto found = spelled_ids_.find(to_utf8(spelling_of(byte)));
      if (found != spelled_ids_.end()) {
        rules_.byte_ids[byte] = found->second;
        continue;
      }
      if (unknown && model_["fuse_unk"].flag()) model_["fuse_unk"].reject("which is not supported");
      rules_.byte_ids[byte] = unknown ? id_of(unknown.text(), unknown) : TokenizerRules::kNoToken;
    }
  }

  Tokenizer::Kind kind() const {
    const bool plain = rules_.merges.empty() && rules_.cuts.empty() && rules_.added_ids.empty() &&
                       rules_.prefix.empty() && rules_.suffix.empty();
    if (!byte_level_) {
      if (plain) return Tokenizer::Kind::characters;
      root_["pre_tokenizer"].reject(std::string{"with no ByteLevel step, "} + kOnlyByteLevel);
    }
    bool identity = plain && rules_.texts.size() == 256;
    for (int byte = 0; byte < 256; ++byte) identity &= rules_.byte_ids[byte] == byte;
    return identity ? Tokenizer::Kind::bytes : Tokenizer::Kind::bpe;
  }

  JsonInput root_;
  JsonInput model_;
  TokenizerRules rules_;
  bool byte_level_ = false;
  std::unordered_map<std::string, int32_t> spelled_ids_;
};

}  // namespace

TokenizerRules parse_tokenizer(std::string json, const std::string& name) {
  try {
    return Parser{std::move(json), name}.parse();
  } catch (const PatternError& error) {
    throw InputError{name + ": " + error.what()};
  }
}

}  // namespace hs
