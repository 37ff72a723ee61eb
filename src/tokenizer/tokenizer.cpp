#include "halfstep/tokenizer.h"

#include <utility>

#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/formats/text_file.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

using Ids = std::vector<int32_t>;
using TakeIds = std::function<void(std::span<const int32_t>)>;

/// Encodes one text: added tokens are cut out, the rest is cut into words, and each word is merged.
class Encoder {
 public:
  Encoder(const TokenizerRules& rules, const TakeIds& take) : rules_(rules), take_(take) {}

  void encode(std::string_view text) {
    switch (rules_.kind) {
      case Tokenizer::Kind::bytes:
        for (const char byte : text) emit(static_cast<uint8_t>(byte));
        break;
      case Tokenizer::Kind::characters:
        for_each_character(text,
                           [&](char32_t code, size_t offset) { emit(character(code, offset)); });
        break;
      case Tokenizer::Kind::bpe:
        for_each_character(text, [](char32_t, size_t) {});  // once here, and not at every match
        find_added_tokens(text, 0);
    }
    take_(pending_);
  }

 private:
  static constexpr size_t kRun = 1 << 16;
  static constexpr size_t kMostRemembered = 1 << 18;
  static constexpr size_t kLongestRemembered = 64;

  void emit(int32_t id) {
    pending_.push_back(id);
    if (pending_.size() < kRun) return;
    take_(pending_);
    pending_.clear();
  }

  void emit(const Ids& ids) {
    for (const int32_t id : ids) emit(id);
  }

  int32_t character(char32_t code, size_t offset) const {
    const auto found = rules_.ids.find(to_utf8(code));
    if (found != rules_.ids.end()) return found->second;
    throw InputError{concatenate("the tokenizer has no character \"", to_utf8(code),
                                 "\", which is at byte ", offset)};
  }

  void find_added_tokens(std::string_view text, size_t round) {
    if (round == rules_.added_patterns.size()) {
      if (!text.empty()) cut(text, 0);
      return;
    }
    rules_.added_patterns[round].split(text, [this, round](std::string_view piece, bool matched) {
      matched ? emit(rules_.added_ids.at(std::string{piece})) : find_added_tokens(piece, round + 1);
    });
  }

  void cut(std::string_view text, size_t round) {
    if (round == rules_.cuts.size()) {
      emit_word(std::string{text});
      return;
    }
    const auto& [pattern, add_space] = rules_.cuts[round];
    std::string spaced;
    if (add_space && !text.starts_with(' ')) {
      spaced = ' ' + std::string{text};
      text = spaced;
    }
    const auto go_on = [this, round](std::string_view piece, bool /*matched*/) {
      cut(piece, round + 1);
    };
    pattern ? pattern->split(text, go_on) : go_on(text, false);
  }

  // Most words of a text have been seen before.
  void emit_word(std::string word) {
    if (const auto known = remembered_.find(word); known != remembered_.end()) {
      emit(known->second);
      return;
    }
    Ids ids = merged(word);
    emit(ids);
    if (remembered_.size() == kMostRemembered) remembered_.clear();
    if (word.size() <= kLongestRemembered) remembered_.emplace(std::move(word), std::move(ids));
  }

  Ids merged(const std::string& word) const {
    if (rules_.whole_words && rules_.ids.contains(word)) return {rules_.ids.at(word)};
    Ids ids;
    for (const char byte : word) ids.push_back(rules_.byte_ids[static_cast<uint8_t>(byte)]);
    std::erase(ids, TokenizerRules::kNoToken);
    rules_.merges.apply(ids);
    return ids;
  }

  const TokenizerRules& rules_;
  const TakeIds& take_;
  Ids pending_;
  std::unordered_map<std::string, Ids> remembered_;
};

TokenizerRules rules_from(std::string json, const std::string& name, Companions companions = {}) {
  TokenizerRules rules = parse_tokenizer(std::move(json), name);
  rules.companions = std::move(companions);
  apply_companions(rules);
  return rules;
}

TakeIds appending_to(Ids& ids) {
  return [&ids](std::span<const int32_t> run) { ids.insert(ids.end(), run.begin(), run.end()); };
}

void check_id(int32_t id, int64_t vocab_size) {
  require(id >= 0 && id < vocab_size, "Tokenizer", "id ", id, " is outside a vocabulary of ",
          vocab_size);
}

}  // namespace

Tokenizer::Tokenizer(TokenizerRules rules)
    : rules_(std::make_shared<const TokenizerRules>(std::move(rules))) {}

Tokenizer Tokenizer::bytes() { return Tokenizer{rules_from(byte_tokenizer_json(), "byte")}; }

Tokenizer Tokenizer::characters(std::string_view alphabet) {
  std::set<char32_t> codes;
  for_each_character(alphabet, [&](char32_t code, size_t /*offset*/) { codes.insert(code); });
  return Tokenizer{rules_from(character_tokenizer_json(codes), "char")};
}

Tokenizer Tokenizer::from_file(const std::filesystem::path& path) {
  std::string json = read_document(path, limits::kTokenizerBytes);
  const bool has_companions = path.filename() == kTokenizerJson;
  return Tokenizer{rules_from(std::move(json), path,
                              has_companions ? read_companions(path.parent_path()) : Companions{})};
}

Tokenizer Tokenizer::from_folder(const std::filesystem::path& folder) {
  return from_file(folder / kTokenizerJson);
}

void Tokenizer::save(const std::filesystem::path& path) const {
  write_whole_file(path, rules_->json);
}

void Tokenizer::save_to_folder(const std::filesystem::path& folder) const {
  save(folder / kTokenizerJson);
  write_companions(*rules_, folder);
}

Tokenizer::Kind Tokenizer::kind() const { return rules_->kind; }

int64_t Tokenizer::vocab_size() const { return std::ssize(rules_->texts); }

const std::string& Tokenizer::token_text(int32_t id) const {
  check_id(id, vocab_size());
  return rules_->spellings[id];
}

const SpecialTokens& Tokenizer::special_tokens() const { return rules_->special; }

const Ids& Tokenizer::end_tokens() const { return rules_->end_tokens; }

const ConfigTokenIds& Tokenizer::config_token_ids() const { return rules_->config_ids; }

const std::optional<std::string>& Tokenizer::chat_template() const { return rules_->chat_template; }

void Tokenizer::encode(std::string_view text, const TakeIds& take) const {
  if (!rules_->prefix.empty()) take(rules_->prefix);
  Encoder{*rules_, take}.encode(text);
  if (!rules_->suffix.empty()) take(rules_->suffix);
}

Ids Tokenizer::encode(std::string_view text) const {
  Ids ids;
  encode(text, appending_to(ids));
  return ids;
}

Ids Tokenizer::encode_plain(std::string_view text) const {
  Ids ids;
  Encoder{*rules_, appending_to(ids)}.encode(text);
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  return decode_continuation(ids);
}

std::string Tokenizer::decode_continuation(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    check_id(id, vocab_size());
    text += rules_->texts[id];
  }
  return text;
}

}  // namespace hs
