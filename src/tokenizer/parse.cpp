// Reads a tokenizer.json. Whatever in it would change the ids and is not implemented is refused.
#include <algorithm>
#include <utility>

#include "src/base/utf8.h"
#include "src/tokenizer/rules.h"
#include "src/tokenizer/steps.h"

namespace hs {
namespace {

int32_t id_in(const JsonInput& value) {
  return static_cast<int32_t>(value.integer(0, limits::kVocabulary - 1));
}

/// "a b" in older files, ["a", "b"] in newer ones.
std::pair<std::string, std::string> pair_of(const JsonInput& merge) {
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

/// Old files name no type, and are known by their members.
std::string type_of(const JsonInput& model) {
  if (model["type"]) return model["type"].text();
  if (model["max_input_chars_per_word"]) return "WordPiece";
  if (model["unk_id"]) return "Unigram";
  return model["merges"] ? "BPE" : "";
}

void check_bpe_options(const JsonInput& model) {
  if (model["dropout"] && model["dropout"].number() != 0) {
    model["dropout"].reject("but only 0 is supported");
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[key] && !model[key].text().empty()) model[key].reject("which is not supported");
  }
}

/// Metaspace's "first" asks whether a piece comes from the text's first character. To the
/// tokenizers package, so does all that a normalizer puts beside that character. That shows only if
/// a step parts them before Metaspace asks.
void check_prepending(const JsonInput& root) {
  const auto normalizes_with = [steps =
                                    steps_of(root["normalizer"], "normalizers")](const char* type) {
    return std::ranges::any_of(steps,
                               [&](const JsonInput& step) { return step["type"].text() == type; });
  };
  const std::vector<JsonInput> steps = steps_of(root["pre_tokenizer"], "pretokenizers");
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i]["type"].text() != "Metaspace" || prepend_scheme(steps[i]) != "first") continue;
    const JsonInput scheme = steps[i]["prepend_scheme"];
    if (normalizes_with("BertNormalizer"))
      scheme.reject("which is not supported after BertNormalizer");
    if (i > 0 && (normalizes_with("Prepend") || normalizes_with("Precompiled"))) {
      scheme.reject("which is not supported after Prepend or Precompiled and another step");
    }
  }
}

class Parser {
 public:
  Parser(std::string json, const std::string& name, TokenizerFiles files)
      : root_(JsonInput::parse(json, name)),
        model_(root_["model"]),
        rules_{std::move(json), std::move(files)} {}

  TokenizerRules parse() && {
    check_prepending(root_);
    rules_.normalizer = Normalizer{root_["normalizer"]};
    rules_.pre_tokenizer = PreTokenizer{root_["pre_tokenizer"]};
    if (!byte_level()) rules_.decoder = TokenDecoder{root_["decoder"]};
    read_model();
    read_added_tokens();
    apply_tokenizer_files(rules_);
    rules_.post_processor = PostProcessor{root_["post_processor"], std::ssize(rules_.spellings)};
    decode_vocabulary();
    index_added_tokens();
    rules_.kind = kind();
    return std::move(rules_);
  }

 private:
  bool byte_level() const { return rules_.pre_tokenizer.byte_level(); }

  int32_t find(const std::string& token) const {
    const auto found = rules_.ids.find(token);
    return found != rules_.ids.end() ? found->second : kNoToken;
  }

  int32_t id_of(const std::string& token, const JsonInput& where) const {
    const int32_t id = find(token);
    if (id == kNoToken) where.reject("but the vocabulary has no token ", shortened(token));
    return id;
  }

  void read_model() {
    const std::string type = type_of(model_);
    if (type == "BPE") return read_bpe();
    if (type != "WordPiece" && type != "Unigram") {
      model_["type"].reject("but only BPE, Unigram and WordPiece are supported");
    }
    if (byte_level())
      model_.reject("of type ", type, ", but only BPE is supported after ByteLevel");
    type == "WordPiece" ? read_word_piece() : read_unigram();
  }

  void read_vocabulary() {
    const auto members = model_["vocab"].members();
    rules_.ids.reserve(members.size());
    for (const auto& [token, id] : members) rules_.spell(rules_.ids[token] = id_in(id), token);
  }

  void read_word_piece() {
    read_vocabulary();
    const int32_t unk = id_of(model_["unk_token"].text(), model_["unk_token"]);
    rules_.special.unk = unk;
    rules_.segmenter = word_piece(model_, rules_.ids, unk);
  }

  void read_unigram() {
    if (model_["byte_fallback"].flag()) {
      model_["byte_fallback"].reject("which is not supported for Unigram");
    }
    std::vector<double> scores;
    for (const JsonInput& entry : model_["vocab"].items()) {
      const std::vector<JsonInput> pair = entry.items();
      if (pair.size() != 2) entry.reject("but must be a token and its score");
      const std::string& token = short_text(pair[0]);
      rules_.spell(rules_.ids[token] = static_cast<int32_t>(scores.size()), token);
      scores.push_back(pair[1].precise_number());
    }
    const auto unk = static_cast<int32_t>(model_["unk_id"].integer(0, std::ssize(scores) - 1));
    rules_.special.unk = unk;
    rules_.segmenter = unigram(rules_.ids, std::move(scores), unk);
  }

  void read_bpe() {
    check_bpe_options(model_);
    read_vocabulary();
    BpeModel& model = rules_.model;
    for (const auto& [token, id] : rules_.ids) {
      model.longest_spelling = std::max(model.longest_spelling, token.size());
    }
    model.ignore_merges = model_["ignore_merges"].flag();
    model.fuse_unk = model_["fuse_unk"].flag();
    if (model_["unk_token"]) model.unk = find(model_["unk_token"].text());
    if (model.unk != kNoToken) rules_.special.unk = model.unk;
    byte_level() ? read_byte_symbols() : read_character_symbols();
    read_merges();
  }

  /// An unknown token that the vocabulary lacks does harm only where it could be needed.
  void check_unk() const {
    if (const JsonInput unk = model_["unk_token"]) id_of(unk.text(), unk);
  }

  bool has_every_byte() const { return std::ranges::count(rules_.model.byte_ids, kNoToken) == 0; }

  void read_byte_symbols() {
    for (int byte = 0; byte < 256; ++byte) {
      rules_.model.byte_ids[byte] = find(to_utf8(spelling_of(byte)));
    }
    if (has_every_byte()) return;
    check_unk();
    if (model_["byte_fallback"].flag()) {
      model_["byte_fallback"].reject("which is not supported for bytes that ByteLevel lacks");
    }
  }

  void read_character_symbols() {
    BpeModel& model = rules_.model;
    for (const auto& [token, id] : rules_.ids) {
      if (count_characters(token) == 1) model.character_ids[first_unit(token).code] = id;
    }
    const bool falls_back = model_["byte_fallback"].flag();
    for (int byte = 0; byte < 256; ++byte) {
      model.byte_ids[byte] = falls_back ? find(fallback_spelling_of(byte)) : kNoToken;
    }
    if (!has_every_byte()) check_unk();
    const bool drops_nothing = has_every_byte() || model.unk != kNoToken;
    model.parts_at_space_marks =
        drops_nothing && !model.ignore_merges && find(std::string{kSpaceMark}) != kNoToken;
  }

  void read_merges() {
    BpeModel& model = rules_.model;
    const std::vector<JsonInput> merges = model_["merges"].items();
    model.merges = Merges{merges.size()};
    for (const JsonInput& merge : merges) {
      const auto [left, right] = pair_of(merge);
      model.merges.add(id_of(left, merge), id_of(right, merge), id_of(left + right, merge));
      if (right.starts_with(kSpaceMark) && !left.ends_with(kSpaceMark)) {
        model.parts_at_space_marks = false;
      }
    }
  }

  void read_added_tokens() {
    if (!root_["added_tokens"]) return;
    for (const JsonInput& token : root_["added_tokens"].items()) {
      rules_.add(AddedToken::read(token, id_in(token["id"])));
    }
  }

  void decode_vocabulary() {
    rules_.texts.reserve(rules_.spellings.size());
    for (const std::string& token : rules_.spellings) {
      rules_.texts.push_back(byte_level() ? bytes_spelled(token)
                                          : rules_.decoder.decode(token, false));
    }
  }

  void index_added_tokens() {
    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (auto [content, token] : rules_.added) {
      token.content = rules_.found_as(token);
      rules_.texts[token.id] = rules_.decoder.decode(token.content, false);
      (token.normalized ? normalized : raw).push_back(std::move(token));
    }
    rules_.raw_tokens = AddedTokenFinder{std::move(raw)};
    rules_.normalized_tokens = AddedTokenFinder{std::move(normalized)};
  }

  Tokenizer::Kind kind() const {
    using enum Tokenizer::Kind;
    const BpeModel& model = rules_.model;
    const bool plain = !rules_.segmenter && model.merges.empty() && rules_.normalizer.empty() &&
                       rules_.pre_tokenizer.cuts_nothing() && rules_.added.empty() &&
                       rules_.post_processor.prefix().empty() &&
                       rules_.post_processor.suffix().empty();
    if (!plain) return bpe;
    if (!byte_level())
      return model.unk == kNoToken && !model_["byte_fallback"].flag() ? characters : bpe;
    bool identity = rules_.texts.size() == 256;
    for (int byte = 0; byte < 256; ++byte) identity &= model.byte_ids[byte] == byte;
    return identity ? bytes : bpe;
  }

  JsonInput root_;
  JsonInput model_;
  TokenizerRules rules_;
};

}  // namespace

TokenizerRules parse_tokenizer(std::string json, const std::string& name, TokenizerFiles files) {
  try {
    return Parser{std::move(json), name, std::move(files)}.parse();
  } catch (const PatternError& error) {
    throw input_error(name, ": ", error.what());
  }
}

}  // namespace hs
