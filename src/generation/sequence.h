#pragma once

#include <span>
#include <vector>

#include "kernels/cached_attention.h"
#include "src/base/host_random.h"

namespace hs {

using TokenIds = std::vector<int32_t>;

inline constexpr int64_t kPageTokens = kernels::kKeysOfATile;

inline int64_t pages_for(int64_t tokens) { return kernels::ceil_div(tokens, kPageTokens); }

/// A prompt that is being answered.
struct Sequence {
  /// The part of the text that the model sees. A step reads its last token, and the cache has the
  /// others.
  std::span<const int32_t> visible() const { return std::span{text}.subspan(first_visible); }
  int64_t position() const { return std::ssize(visible()) - 1; }
  int64_t written() const { return std::ssize(text) - prompt_size; }

  /// Its place in the order of the prompts.
  int64_t number;
  /// The prompt, or an encoder-decoder's start token, and then what the model has written.
  TokenIds text;
  int64_t prompt_size;
  int64_t most_written;
  TokenIds source;
  HostRandom random;
  int64_t first_visible = 0;

  // While it is in the batch.
  std::vector<int32_t> pages{};
  std::vector<int32_t> source_pages{};
  /// Whether its keys are LongRoPE's for a long text.
  bool is_long = false;
  /// The steps that it may take in this round.
  int64_t steps = 0;
};

}  // namespace hs
