#include "src/generation/sampler.h"

#include <algorithm>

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

Tensor Sampler::draw(const Tensor& logits) {
  return sample_class(slice(logits, 0, std::min(logits.size(), options_.vocab_size)),
                      random_.fraction(), {options_.temperature, options_.top_k, options_.top_p});
}

int32_t Sampler::read(const Tensor& token) {
  const int32_t id = token.to_ints()[0];
  if (id < 0) throw Error{"generate: the model's logits are not finite"};
  return id;
}

}  // namespace hs
