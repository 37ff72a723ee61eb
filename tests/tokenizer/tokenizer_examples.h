// Small tokenizer.json files of the usual kinds.
#pragma once

#include <nlohmann/json.hpp>

#include "src/base/utf8.h"
#include "src/tokenizer/rules.h"

namespace hs::test {

using Pairs = std::vector<std::pair<std::string, std::string>>;

inline std::string spelled(const std::string& bytes) {
  std::string text;
  for (const char byte : bytes) text += to_utf8(spelling_of(static_cast<uint8_t>(byte)));
  return text;
}

/// GPT-2's kind. Each byte is its own id, and the merges follow from 256.
inline nlohmann::json byte_level_bpe(const Pairs& merges) {
  auto json = nlohmann::json::parse(byte_tokenizer_json());
  json["pre_tokenizer"]["use_regex"] = true;
  auto& vocabulary = json["model"]["vocab"];
  for (const auto& [left, right] : merges) {
    vocabulary.emplace(spelled(left + right), vocabulary.size());
    json["model"]["merges"].push_back(spelled(left) + ' ' + spelled(right));
  }
  return json;
}

/// To a `byte_level_bpe`, with the next id.
inline nlohmann::json& add_token(nlohmann::json& json, const std::string& content) {
  const size_t id = json["model"]["vocab"].size() + json["added_tokens"].size();
  json["added_tokens"].push_back({{"id", id}, {"content", content}, {"special", true}});
  return json["added_tokens"].back();
}

inline nlohmann::json gpt2_kind() {
  nlohmann::json json = byte_level_bpe({{" ", "y"}, {"\n", "\n"}});
  for (const char* token : {"<|endoftext|>", "<start>", "<end>", "<eos>"}) add_token(json, token);
  add_token(json, "<think>")["special"] = false;
  return json;
}

inline nlohmann::json llama2_kind() {
  auto json = nlohmann::json::parse(R"({
      "added_tokens": [{"id": 0, "content": "<unk>", "special": true},
                       {"id": 1, "content": "<s>", "special": true},
                       {"id": 2, "content": "</s>", "special": true}],
      "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
          {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
      "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
          "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
      "decoder": {"type": "Sequence", "decoders": [
          {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
          {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
      "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
          "vocab": {"<unk>": 0, "<s>": 1, "</s>": 2, "▁": 3, "a": 4, "b": 5, "▁a": 6, "▁ab": 7, "▁▁": 8},
          "merges": ["▁ a", "▁a b", "▁ ▁"]}})");
  auto& vocabulary = json["model"]["vocab"];
  for (int byte = 0; byte < 256; ++byte) {
    vocabulary.emplace(fallback_spelling_of(byte), vocabulary.size());
  }
  return json;
}

}  // namespace hs::test
