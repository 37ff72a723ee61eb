#include "models/decoding/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/base/require.h"

namespace hs {

Sampler::Sampler(const GenerateOptions& options)
    : options_(options), random_(options.seed, RandomUse::sampling) {
  require(options.temperature >= 0, "generate", "temperature is ", options.temperature,
          ", but must be at least 0");
  require(options.top_p > 0 && options.top_p <= 1, "generate", "top_p is ", options.top_p,
          ", but must be above 0 and at most 1");
  require(options.top_k >= 0 && options.vocab_size > 0, "generate",
          "top_k must be at least 0, and vocab_size at least 1");
}

int32_t Sampler::operator()(std::vector<float> logits) {
  logits.resize(std::min(std::ssize(logits), options_.vocab_size));
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw Error{"generate: the model's logits are not finite"};
  }
  const auto likeliest = std::ranges::max_element(logits);
  if (options_.temperature == 0) return static_cast<int32_t>(likeliest - logits.begin());

  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  const int64_t kept =
      options_.top_k > 0 ? std::min(options_.top_k, std::ssize(ids)) : std::ssize(ids);
  if (kept < std::ssize(ids) || options_.top_p < 1) {
    std::ranges::partial_sort(ids, ids.begin() + kept, {},
                              [&](int32_t id) { return std::pair{-logits[id], id}; });
  }
  std::vector<double> cumulative(kept);
  double total = 0;
  for (int64_t i = 0; i < kept; ++i) {
    total += std::exp((double{logits[ids[i]]} - *likeliest) / options_.temperature);
    cumulative[i] = total;
  }
  const double nucleus = *std::ranges::lower_bound(cumulative, options_.top_p * total);
  return ids[std::ranges::upper_bound(cumulative, random_.fraction() * nucleus) -
             cumulative.begin()];
}

}  // namespace hs
