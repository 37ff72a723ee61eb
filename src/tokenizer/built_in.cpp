// The tokenizer.json files that are made here. The byte and character tokenizers are BPEs with no
// merges, so the tokenizers package reads them too.
#include "src/base/utf8.h"
#include "src/formats/json.h"
#include "src/tokenizer/rules.h"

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

std::string byte_level_bpe_json(const std::vector<MergedBytes>& merges) {
  // An ordered object would take quadratic time to fill.
  auto json = nlohmann::json::parse(byte_tokenizer_json());
  json["pre_tokenizer"]["use_regex"] = json["decoder"]["use_regex"] = true;
  nlohmann::json& vocabulary = json["model"]["vocab"];
  for (const auto& [left, right] : merges) {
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
  return json.dump(1) + '\n';
}

std::string character_tokenizer_json(const std::set<char32_t>& alphabet) {
  return tokenizer_json({alphabet.begin(), alphabet.end()}, nullptr, {{"type", "Fuse"}});
}

}  // namespace hs
