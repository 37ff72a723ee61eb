// Records as BERT and T5 take them, each in a row of its own.
#pragma once

#include <string>
#include <vector>

#include "halfstep/tokenizer.h"
#include "halfstep/transformer_config.h"
#include "run/tasks/record_tally.h"
#include "src/data/data_files.h"
#include "src/data/records.h"

namespace hs {

struct Example {
  std::vector<int32_t> ids;
  /// Empty if all are 0, or if the model has no use for them.
  std::vector<int32_t> token_types;
  /// The tokens of a completion, or the one index of a label.
  std::vector<int32_t> targets;
};

/// A label as some records spell it.
struct SeenLabel {
  std::string name;
  RecordTally records;
};

struct ExampleSet {
  /// Such as "40 read, 2 cut; 2000 tokens".
  std::string account() const;

  std::vector<Example> examples;
  /// What the examples' targets index, until `number_labels` has given them the model's.
  std::vector<SeenLabel> labels;
  int64_t cut = 0;
};

struct ExampleOptions {
  RecordUse use = RecordUse::classify;
  RecordFields fields;
  TransformerConfig model;
  /// A longer text, pair, prompt or completion is cut to this many tokens.
  int64_t seq_len = 1;
  /// For advice: the key or flag that sets `seq_len`.
  std::string seq_len_name;
};

/// No record is dropped. It warns of those that were cut or are empty, and of text that does not
/// stay text.
ExampleSet read_examples(const DataFiles& files, const Tokenizer& tokenizer,
                         const ExampleOptions& options, const Logger& log);

/// For the log: with the special tokens, and without the middle of a long text.
std::string shown_text_of(const std::vector<int32_t>& ids, const Tokenizer& tokenizer);

/// Of the ids that are not special.
std::string plain_text_of(std::vector<int32_t> ids, const Tokenizer& tokenizer);

}  // namespace hs
