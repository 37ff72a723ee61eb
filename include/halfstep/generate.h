// Generation. Every function runs under the caller's Autocast, reads the weights where they are,
// and gives its memory back when it returns. So it can be called between two steps of training.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "halfstep/backbone.h"

namespace hs {
struct PagedCache;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

/// Keeps keys and values from one call to the next, so that a conversation's earlier turns are not
/// read again. Clear it whenever the model's weights change.
class PromptCache {
 public:
  void clear() { kept_.reset(); }

 private:
  friend struct PagedCache;

  std::shared_ptr<PagedCache> kept_;
};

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
  /// Told of each token as soon as the host has it.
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

  // These change only speed, memory and rounding.

  /// The most prompts that are answered at once; 0 for up to 1024 on a GPU and 64 on the CPU.
  int64_t batch_size = 0;
  /// The most tokens whose keys and values are held, unless one text alone has more; 0 for as many
  /// as fit in most of the free memory.
  int64_t cache_tokens = 0;
  PromptCache* cache = nullptr;

  /// The most tokens that are written after so many. A T5's answer starts with one.
  int64_t most_after(int64_t prompt) const { return std::min(max_tokens, max_length - prompt); }
};

struct Prompt {
  /// What a decoder continues, or the source that an encoder-decoder answers.
  std::vector<int32_t> ids{};
  /// With the seed, it decides the prompt's random numbers, whatever else is in the batch.
  uint64_t stream = 0;
  /// A limit for this prompt alone, if it is under that of the options.
  int64_t max_tokens = INT64_MAX;
};

struct Completion {
  std::vector<int32_t> ids{};
  /// False if no end token came before the limit.
  bool finished = true;
};

/// The next prompt. It gives nothing at the end or, unless it may wait, if none is ready yet.
using PromptSource = std::function<std::optional<Prompt>(bool may_wait)>;

/// Answers many prompts at once, and gives `take` their completions in order. Both functions are
/// mostly called while the device works. When a decoder's text outgrows the model's `max_seq_len`,
/// it goes on from the later half of what the model could see.
void generate_each(const Backbone& model, const PromptSource& next,
                   const std::function<void(Completion)>& take,
                   const GenerateOptions& options = {});

/// The same for prompts that are at hand. Each has its index as its stream, so that copies of one
/// prompt give different samples.
std::vector<Completion> generate_all(const Backbone& model,
                                     const std::vector<std::vector<int32_t>>& prompts,
                                     const GenerateOptions& options = {});

/// The tokens that a decoder writes after `prompt`.
std::vector<int32_t> generate(const Backbone& model, const std::vector<int32_t>& prompt,
                              const GenerateOptions& options = {});

/// The tokens that an encoder-decoder writes for each of `sources`. Each gets what it would get
/// alone.
std::vector<std::vector<int32_t>> generate_answers(const Backbone& model,
                                                   const std::vector<std::vector<int32_t>>& sources,
                                                   const GenerateOptions& options = {});

}  // namespace hs
