#pragma once

#include <functional>
#include <optional>
#include <string>

#include "halfstep/data.h"
#include "halfstep/tokenizer.h"
#include "run/config/config.h"
#include "run/tasks/run_files.h"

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

/// The tokenizer of the model that a run starts from.
struct ModelsTokenizer {
  /// Called only if it is wanted, since it may be of a kind that is refused.
  std::function<std::optional<Tokenizer>()> load = [] { return std::nullopt; };
  /// Whether it is used whatever `data.tokenizer` says, as when a run is resumed.
  bool binding = false;
};

/// Reads or generates the data of a config, and checks it against the model.
Corpus load_corpus(const Config& config, const RunFiles& files, const Logger& log,
                   const ModelsTokenizer& models);

}  // namespace hs
