#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace hs {

class JsonInput;

/// A token that is cut out of a text before the rest is split into words.
struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool single_word = false;  // it is not found inside a word
  bool lstrip = false;       // it takes the white space before it
  bool rstrip = false;       // and after it
  bool normalized = false;   // it is looked for in the normalized text
  bool special = false;

  /// From an object with "content" and the options.
  static AddedToken read(const JsonInput& token, int32_t id);
};

class AddedTokenFinder {
 public:
  /// `token` is null for the text between tokens, which is never empty.
  using TakePiece = std::function<void(std::string_view piece, const AddedToken* token)>;

  AddedTokenFinder() = default;
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  /// Cuts out the leftmost token, the longest of those, and so on. `text` must be valid UTF-8.
  void split(std::string_view text, const TakePiece& take) const;

 private:
  const AddedToken* longest_at(std::string_view text) const;

  /// Sorted, so that tokens with a common start lie together as they would in a trie.
  std::vector<AddedToken> tokens_;
  std::array<bool, 256> starts_a_token_{};
};

}  // namespace hs
