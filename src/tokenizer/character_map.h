#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hs {

class JsonInput;

/// SentencePiece's precompiled normalization, mostly NFKC: a double-array trie in the format of
/// Darts, whose leaves point into a pool of replacements.
class CharacterMap {
 public:
  explicit CharacterMap(const JsonInput& base64);

  /// As the tokenizers package applies it, which is not quite as SentencePiece does.
  std::string apply(std::string_view text, size_t most_bytes) const;

 private:
  std::optional<std::string_view> replacement_of(std::string_view text) const;
  uint32_t unit_at(size_t node) const;

  std::vector<uint32_t> units_;
  std::string replacements_;  // each ends in NUL
};

}  // namespace hs
