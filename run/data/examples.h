// Records as the examples of any task, with an account of what did not fit.
#pragma once

#include "halfstep/task.h"
#include "src/data/record_files.h"

namespace hs {

struct ExampleOptions {
  Task task;
  Tokenizer tokenizer;
  TransformerConfig model;
  std::vector<std::string> labels;
  RecordFields fields;
  TrainOn train_on = TrainOn::answers;
  std::optional<std::time_t> date;
  /// A longer text, pair, completion or document is cut to this many tokens.
  int64_t seq_len = 1;
  /// For advice: the key or flag that sets `seq_len`.
  std::string seq_len_name;
  /// If false, the examples are those of the task's `ask`, and none is dropped.
  bool with_answers = true;
};

struct ExampleSet {
  /// Such as "40 read, 2 cut, 1 dropped; 31% of their 2000 tokens count".
  std::string account(const Task& task) const;

  std::vector<Example> examples;
  int64_t read = 0;
  int64_t cut = 0;
  bool has_chats = false;
};

/// It warns of the records that were dropped, cut or empty, and of text that does not stay text.
/// Throws InputError if none is left.
ExampleSet read_examples(const DataFiles& files, const ExampleOptions& options, const Logger& log);

/// For a prompt that is in no file. `place` says where it is from.
Example encode_prompt(const Document& prompt, const std::string& place,
                      const ExampleOptions& options, const Logger& log);

/// Of their inputs.
int64_t count_tokens(std::span<const Example> examples);

/// For the log: with the special tokens, and without the middle of a long text.
std::string show_tokens(std::span<const int32_t> ids, const Tokenizer& tokenizer);

/// One line of its text, with what the loss counts between « and ».
std::string show_example(const Example& example, const ExampleOptions& options);

}  // namespace hs
