#pragma once

#include <string>
#include <vector>

#include "halfstep/data.h"
#include "src/io/config.h"

namespace hs {

/// The entropy of the synthetic Markov chain, in nats a token: no loss on unseen data is lower.
inline constexpr double kMarkovEntropy = 1.75 * 0.6931471805599453;

struct Corpus {
  Tokens training;
  Tokens validation;  // empty for none
  bool shuffle = false;
  std::string description;
  std::vector<std::string> warnings;
};

/// Reads or generates the data of a config, and checks it against the model.
Corpus load_corpus(const Config& config);

}  // namespace hs
