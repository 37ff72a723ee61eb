// From a text to its ids, without those that the post-processor puts around them.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace hs {

struct TokenizerRules;

using TakeIds = std::function<void(std::span<const int32_t>)>;

/// Hands over the ids a run at a time.
void encode_in_runs(const TokenizerRules& rules, std::string_view text, const TakeIds& take);

/// A text's ids, and which of them hold which part of it. The rules and the text must outlive it.
class EncodedText {
 public:
  /// The tokens about a place between two characters. They differ if one token spans it.
  struct Boundary {
    size_t first_after;   // the first token that holds something after it
    size_t count_before;  // how many tokens hold something before it
  };

  EncodedText(const TokenizerRules& rules, std::string_view text);

  const std::vector<int32_t>& ids() const { return ids_; }
  Boundary boundary_at(size_t offset) const;

 private:
  /// An added token, or the text between two. Each is encoded as if the others were not there.
  struct Section {
    size_t offset;
    size_t first_token;
    bool is_added_token;
  };

  const TokenizerRules& rules_;
  std::string_view text_;
  std::vector<int32_t> ids_;
  std::vector<Section> sections_;
};

}  // namespace hs
