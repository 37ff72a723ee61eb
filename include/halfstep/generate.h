#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "halfstep/backbone.h"

namespace [[gnu::visibility("default")]] hs {

struct GenerateOptions {
  int64_t max_tokens = 200;
  /// 0 always takes the likeliest token.
  float temperature = 1;
  /// Draws from only this many of the likeliest tokens; 0 for all.
  int64_t top_k = 0;
  /// And of those, from only the fewest whose probabilities add up to this.
  float top_p = 1;
  uint64_t seed = 0;
  /// No id of this or more is drawn: for a model with more ids than its tokenizer.
  int64_t vocab_size = INT32_MAX;
  /// Drawing one of these ends the text, which does not include it.
  std::vector<int32_t> end_tokens{};
  /// Told of each token as soon as it is drawn.
  std::function<void(int32_t)> on_token{};
};

/// The tokens that follow `prompt`, under the caller's Autocast. When the text outgrows the model's
/// `max_seq_len`, it goes on from the later half of what the model could see.
std::vector<int32_t> generate(const Backbone& model, const std::vector<int32_t>& prompt,
                              const GenerateOptions& options = {});

/// The tokens that an encoder-decoder writes for each of `sources`, under the caller's Autocast.
/// The sources go through it as one batch, and each gets what it would get alone.
std::vector<std::vector<int32_t>> generate_answers(const Backbone& model,
                                                   const std::vector<std::vector<int32_t>>& sources,
                                                   const GenerateOptions& options = {});

}  // namespace hs
