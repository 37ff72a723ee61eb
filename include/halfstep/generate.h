#pragma once

#include <algorithm>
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

  // These are as in transformers, where a decoder's text includes its prompt.

  /// Divides the positive logits, and multiplies the negative ones, of the text's tokens.
  float repetition_penalty = 1;
  /// No run of so many tokens comes twice in the text; 0 allows any.
  int64_t no_repeat_ngram_size = 0;
  /// No end token is drawn before so many tokens are written, or before the text has so many.
  int64_t min_tokens = 0;
  int64_t min_length = 0;
  /// The text ends at so many tokens, even before `max_tokens` are written.
  int64_t max_length = INT64_MAX;
  /// Runs of tokens that are never completed.
  std::vector<std::vector<int32_t>> banned{};

  /// The most tokens that are written after so many. A T5's answer starts with one.
  int64_t most_after(int64_t prompt) const { return std::min(max_tokens, max_length - prompt); }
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
