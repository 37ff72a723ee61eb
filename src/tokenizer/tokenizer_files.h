// The files beside a tokenizer.json, which declare its special tokens and its chat template.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "src/formats/json_input.h"

namespace hs {

class Tokenizer;
struct TokenizerRules;

inline constexpr const char* kTokenizerJson = "tokenizer.json";
inline constexpr const char* kTokenizerConfig = "tokenizer_config.json";
inline constexpr const char* kWordPieces = "vocab.txt";
inline constexpr const char* kBpeVocabulary = "vocab.json";
inline constexpr const char* kBpeMerges = "merges.txt";

struct TokenizerFiles {
  std::filesystem::path folder;
  std::map<std::string, std::string> contents;  // by name
};

/// The settings of tokenizer_config.json, under those of special_tokens_map.json.
class TokenizerConfig {
 public:
  explicit TokenizerConfig(const TokenizerFiles& files);

  JsonInput operator[](const std::string& key) const;
  /// The token that a key such as "eos_token" names, or null.
  JsonInput name_at(const std::string& key) const;

 private:
  JsonInput config_;
  JsonInput older_names_;
};

/// The model's config.json, or null.
JsonInput model_config(const TokenizerFiles& files);

/// Its generation_config.json, or null.
JsonInput generation_config(const TokenizerFiles& files);

/// Whether the class that the files name, which may build the tokenizer anew, would give its ids.
bool class_gives_same_ids(const Tokenizer& tokenizer);
/// Whether it normalizes and cuts a text as Qwen2's class does.
bool has_qwens_stages(const Tokenizer& tokenizer);

TokenizerFiles read_tokenizer_files(const std::filesystem::path& folder);

/// That of a folder of adapters, which leaves the model's own two configs to its `base`.
Tokenizer tokenizer_over(const std::filesystem::path& folder, const std::filesystem::path& base);

/// Fills in what `rules.files` declare, with transformers' precedence.
void apply_tokenizer_files(TokenizerRules& rules);

void write_tokenizer_files(const TokenizerRules& rules, const std::filesystem::path& folder);

/// The file that the chat template is from, for messages.
std::filesystem::path chat_template_path(const TokenizerFiles& files);

/// Whether `Tokenizer::save_to_folder` may write a file of this name.
bool is_tokenizer_file(const std::filesystem::path& path);

}  // namespace hs
