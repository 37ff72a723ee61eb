#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "halfstep/tokenizer.h"

namespace hs {

class JsonInput;

/// The "post_processor" of a tokenizer.json: a template for one text, and one for a pair.
class PostProcessor {
 public:
  using Ids = std::span<const int32_t>;

  PostProcessor() = default;
  PostProcessor(const JsonInput& stage, int64_t vocab_size);

  /// The tokens before a single text, and those after it.
  const std::vector<int32_t>& prefix() const { return prefix_; }
  const std::vector<int32_t>& suffix() const { return suffix_; }

  /// `max_length` counts the template's tokens too.
  EncodedInput apply(Ids text, std::optional<Ids> pair, std::optional<int64_t> max_length,
                     bool cuts_start) const;

 private:
  static constexpr int32_t kText = -1;
  static constexpr int32_t kPair = -2;

  struct Part {
    int32_t id;  // a token's, or kText or kPair
    int32_t type = 0;
  };
  using Template = std::vector<Part>;

  static Template read_template(const JsonInput& step, const char* key, int64_t vocab_size);
  void read_step(const JsonInput& step, int64_t vocab_size);

  Template single_{{kText}};
  Template pair_{{kText}, {kPair, 1}};
  std::vector<int32_t> prefix_;
  std::vector<int32_t> suffix_;
};

}  // namespace hs
