// The tokenizer.json files that are made here. The byte and character tokenizers are BPEs with no
// merges, so the tokenizers package reads them too.
#include <set>

#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/formats/json.h"
#include "src/tokenizer/bpe_trainer.h"

namespace hs {
namespace {

std::string tokenizer_json(const std::vector<char32_t>& tokens, const Json& pre_tokenizer,
                           const Json& decoder) {
  Json vocabulary = Json::object();
  // Appended, since an ordered object would search all its keys for each new one.
  auto& entries = vocabulary.get_ref<Json::object_t&>();
  for (size_t id = 0; id < tokens.size(); ++id) entries.emplace_back(to_utf8(tokens[id]), id);
  return to_document(
      {{"version", "1.0"},
       {"added_tokens", Json::array()},
       {"normalizer", nullptr},
       {"pre_tokenizer", pre_tokenizer},
       {"post_processor", nullptr},
       {"decoder", decoder},
       {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}}});
}

}  // namespace

std::string byte_tokenizer_json() {
  std::vector<char32_t> tokens(256);
  for (int byte = 0; byte < 256; ++byte) tokens[byte] = spelling_of(byte);
  const Json byte_level{{"type", "ByteLevel"},
                        {"add_prefix_space", false},
                        {"trim_offsets", false},
                        {"use_regex", false}};
  return tokenizer_json(tokens, byte_level, byte_level);
}

Tokenizer Tokenizer::bytes() { return Tokenizer{parse_tokenizer(byte_tokenizer_json(), "byte")}; }

Tokenizer Tokenizer::train_bpe(int64_t vocab_size, const ReadTexts& read) {
  // An ordered object would take quadratic time to fill.
  auto json = nlohmann::json::parse(byte_tokenizer_json());
  json["pre_tokenizer"]["use_regex"] = json["decoder"]["use_regex"] = true;
  nlohmann::json& vocabulary = json["model"]["vocab"];
  for (const auto& [left, right] : learn_merges(vocab_size, read)) {
    vocabulary.emplace(spelling_of_bytes(left + right), vocabulary.size());
    json["model"]["merges"].push_back(spelling_of_bytes(left) + ' ' + spelling_of_bytes(right));
  }
  json["added_tokens"].push_back({{"id", vocabulary.size()},
                                  {"content", kEndOfTextName},
                                  {"special", true},
                                  {"single_word", false},
                                  {"lstrip", false},
                                  {"rstrip", false},
                                  {"normalized", false}});
  vocabulary.emplace(kEndOfTextName, vocabulary.size());
  std::string text = json.dump(1) + '\n';
  require(std::ssize(text) <= limits::kTokenizerBytes, "BPE", "a tokenizer.json of these ",
          vocab_size, " tokens would be over ", limits::kTokenizerBytes >> 20,
          " MiB, the limit; ask for fewer");
  return Tokenizer{parse_tokenizer(std::move(text), "BPE")};
}

Tokenizer Tokenizer::characters(std::string_view alphabet) {
  std::set<char32_t> codes;
  for_each_character(alphabet, [&](char32_t code, size_t /*offset*/) { codes.insert(code); });
  std::string text = tokenizer_json({codes.begin(), codes.end()}, nullptr, {{"type", "Fuse"}});
  return Tokenizer{parse_tokenizer(std::move(text), "char")};
}

}  // namespace hs
