#pragma once

#include "run/data/corpus.h"

namespace hs {

/// The entropy of the synthetic Markov chain, in nats a token: no loss on unseen data is lower.
inline constexpr double kMarkovEntropy = 1.75 * 0.6931471805599453;

/// The data that `data.synthetic` names, over `vocab_size` tokens.
Corpus synthetic_corpus(const Config& config, int64_t vocab_size);

}  // namespace hs
