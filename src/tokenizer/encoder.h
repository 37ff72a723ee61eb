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

/// A text in which `shield`, a run of digits, has been put into the names of some added tokens. So
/// they are encoded as ordinary text, without the shield.
struct ShieldedText {
  std::string_view text;
  std::string_view shield{};
};

/// The ids of a text that follows other ids, so without a space that is put before a text's start.
std::vector<int32_t> encode_continuation(const TokenizerRules& rules, ShieldedText text);

/// A text's ids, and which of them hold which part of it. The rules and the text must outlive it.
class EncodedText {
 public:
  /// A place between two characters.
  struct Boundary {
    /// How many ids are also those of the text up to there, encoded alone.
    size_t tokens_before;
    /// Whether that text has no more, so that no token spans the place or depends on what follows.
    bool is_clean;
  };

  EncodedText(const TokenizerRules& rules, ShieldedText text);

  const std::vector<int32_t>& ids() const { return ids_; }
  Boundary boundary_at(size_t offset) const;

 private:
  /// An added token, or the text between two. Each is encoded as if the others were not there.
  struct Section {
    size_t offset;
    size_t first_token;
  };

  const TokenizerRules& rules_;
  ShieldedText text_;
  std::vector<int32_t> ids_;
  std::vector<Section> sections_;
};

}  // namespace hs
