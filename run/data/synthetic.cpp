#include <algorithm>
#include <array>
#include <bit>

#include "run/data/corpus.h"
#include "src/base/host_random.h"
#include "src/base/require.h"

namespace hs {
namespace {

constexpr int64_t kMarkovTrainingTokens = 1 << 23;
constexpr int64_t kMarkovValidationTokens = 1 << 15;
constexpr int kSuccessors = 4;

/// Each token is followed by one of four others, with probabilities 1/2, 1/4, 1/8 and 1/8.
Tokens markov_chain(HostRandom random, int64_t vocab_size, int64_t size) {
  std::vector<std::array<int32_t, kSuccessors>> successors(vocab_size);
  for (auto& four : successors) {
    four.fill(-1);
    for (int filled = 0; filled < kSuccessors;) {
      const auto candidate = static_cast<int32_t>(random.below(vocab_size));
      if (std::ranges::count(four, candidate) == 0) four[filled++] = candidate;
    }
  }
  std::vector<int32_t> ids(size);
  for (int64_t i = 1; i < size; ++i) {
    ids[i] = successors[ids[i - 1]][std::min(std::countr_zero(random.bits()), kSuccessors - 1)];
  }
  return Tokens{std::move(ids)};
}

}  // namespace

Corpus synthetic_corpus(const Config& config, int64_t vocab_size) {
  HostRandom random{static_cast<uint64_t>(config.seed), RandomUse::synthetic_data};
  if (config.data.synthetic == Synthetic::fixed_batch) {
    std::vector<int32_t> ids(config.sequences_per_step() * config.data.seq_len + 1);
    for (int32_t& id : ids) id = static_cast<int32_t>(random.below(vocab_size));
    return {.training = Tokens{std::move(ids)},
            .vocab_size = vocab_size,
            .description = "one fixed random batch"};
  }
  if (vocab_size < kSuccessors) {
    config.reject("model.vocab_size", "must be at least 4 for markov data");
  }
  const int64_t split = std::max(kMarkovTrainingTokens, config.data.seq_len + 1);
  const Tokens chain = markov_chain(random, vocab_size, split + kMarkovValidationTokens);
  return {.training = chain.slice(0, split),
          .validation = config.data.val_fraction > 0 ? chain.slice(split, chain.size()) : Tokens{},
          .vocab_size = vocab_size,
          .shuffle = config.data.shuffle,
          .description = concatenate("a synthetic Markov chain of entropy ", kMarkovEntropy)};
}

}  // namespace hs
