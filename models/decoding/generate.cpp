#include "halfstep/generate.h"

#include <algorithm>
#include <span>

#include "models/decoding/sampler.h"
#include "src/base/require.h"

namespace hs {
namespace {

// Attention's scratch grows with the tokens read at once times those in the cache.
constexpr size_t kMostReadAtOnce = 256;

std::vector<float> logits_after(std::span<const int32_t> ids, const TinyTransformer& model,
                                KvCache& cache) {
  Tensor logits;
  while (!ids.empty()) {
    const auto piece = ids.first(std::min(ids.size(), kMostReadAtOnce));
    logits = model.next_logits(
        Tensor::from_ints(model.context(), {std::ssize(piece)}, {piece.begin(), piece.end()}),
        cache);
    ids = ids.subspan(piece.size());
  }
  return logits.to_floats();
}

}  // namespace

std::vector<int32_t> generate(const TinyTransformer& model, const std::vector<int32_t>& prompt,
                              const GenerateOptions& options) {
  require(!prompt.empty(), "generate", "the prompt needs at least one token");
  require(options.max_tokens >= 0, "generate", "max_tokens must be at least 0");
  Sampler sample{options};
  const int64_t most = model.config().max_seq_len;
  const int64_t window = std::min(most, std::ssize(prompt) + std::min(most, options.max_tokens));
  KvCache cache{window};
  std::vector<int32_t> text = prompt;
  int64_t unread = std::min(window, std::ssize(prompt));
  for (int64_t drawn = 0; drawn < options.max_tokens; ++drawn) {
    // Sliding by one token would move every position, and so refill the cache for each token.
    if (cache.length() == window) {
      cache.clear();
      unread = (window + 1) / 2;
    }
    const int32_t token = sample(logits_after(std::span{text}.last(unread), model, cache));
    if (std::ranges::count(options.end_tokens, token) > 0) break;
    text.push_back(token);
    unread = 1;
    if (options.on_token) options.on_token(token);
  }
  return {text.begin() + std::ssize(prompt), text.end()};
}

}  // namespace hs
