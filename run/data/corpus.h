// Next-token prediction on plain text, token files or synthetic data.
#pragma once

#include <optional>
#include <string>

#include "halfstep/data.h"
#include "run/data/task_data.h"
#include "run/data/tokenizer_choice.h"

namespace hs {

struct Corpus {
  Tokens training;
  Tokens validation;  // empty for none
  std::optional<Tokenizer> tokenizer;
  /// `model.vocab_size`, or what `auto` comes to.
  int64_t vocab_size = 0;
  bool shuffle = false;
  std::string description;
  /// Of the files that were read; empty for none.
  std::string fingerprint;
};

/// Reads or generates the data of a config, and checks it against the model.
Corpus load_corpus(const Config& config, const RunFiles& files, const Logger& log,
                   const ModelsTokenizer& models);

/// It settles `model.vocab_size`.
TaskData text_data(Config& config, const RunFiles& files, const ModelsTokenizer& tokenizer,
                   const Logger& log);

struct SequenceOptions {
  int64_t batch_size = 1;
  int64_t seq_len = 1;
  int64_t vocab_size = INT32_MAX;
};

/// The consecutive whole sequences of `tokens`, or one shorter if they make none.
ValidationBatches consecutive_sequences(const Tokens& tokens, const SequenceOptions& options);

/// The entropy of the synthetic Markov chain, in nats a token: no loss on unseen data is lower.
inline constexpr double kMarkovEntropy = 1.75 * 0.6931471805599453;

/// The data that `data.synthetic` names, over `vocab_size` tokens.
Corpus synthetic_corpus(const Config& config, int64_t vocab_size);

}  // namespace hs
