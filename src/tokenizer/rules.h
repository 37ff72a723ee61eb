#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "halfstep/tokenizer.h"
#include "src/tokenizer/companions.h"
#include "src/tokenizer/merges.h"
#include "src/tokenizer/pattern.h"

namespace hs {

/// What a tokenizer.json says. Tokens are held as the bytes that they stand for.
struct TokenizerRules {
  /// One round of cutting a text into words.
  struct Cut {
    std::optional<Pattern> pattern;
    bool add_space = false;  // before a piece that starts with none
  };

  static constexpr int32_t kNoToken = -1;

  std::string json;
  Tokenizer::Kind kind = Tokenizer::Kind::bpe;
  std::vector<std::string> texts;      // by id
  std::vector<std::string> spellings;  // by id
  std::unordered_map<std::string, int32_t> ids;

  // In the order that they are applied.
  std::vector<Pattern> added_patterns;
  std::unordered_map<std::string, int32_t> added_ids;
  std::vector<Cut> cuts;
  bool whole_words = false;  // a word that is a token is not put together from its bytes
  std::array<int32_t, 256> byte_ids{};
  Merges merges;
  std::vector<int32_t> prefix;
  std::vector<int32_t> suffix;

  Companions companions;
  SpecialTokens special;
  std::vector<int32_t> end_tokens;
  ConfigTokenIds config_ids;
  std::optional<std::string> chat_template;
};

/// `name` is the file's, for errors.
TokenizerRules parse_tokenizer(std::string json, const std::string& name);

std::string byte_tokenizer_json();
std::string character_tokenizer_json(const std::set<char32_t>& alphabet);

/// The printable character that a byte-level vocabulary spells a byte with.
constexpr char32_t spelling_of(int byte) {
  if (byte <= ' ') return 0x100 + byte;
  if (byte >= 0x7F && byte <= 0xA0) return 0x121 + (byte - 0x7F);
  return byte == 0xAD ? 0x143 : byte;
}

}  // namespace hs
