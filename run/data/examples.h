// Records as the examples of any task, with an account of what did not fit.
#pragma once

#include "halfstep/task.h"
#include "run/config/config.h"
#include "src/data/record_files.h"

namespace hs {

/// As the config's keys have them.
RecordOptions record_options(const DataConfig& data, const Task& task);

struct ExampleOptions {
  Task task;
  Tokenizer tokenizer;
  TransformerConfig model;
  std::vector<std::string> labels;
  /// Without answers, the examples are those of the task's `ask`, and none is dropped.
  RecordOptions records;
  LayoutOptions layout;
  /// What the model was trained on, if that is known.
  std::optional<RecordKind> record_kind;
  /// A longer text, pair, completion or document is cut to this many tokens.
  int64_t seq_len = 1;
  /// For advice: the key or flag that sets `seq_len`.
  std::string seq_len_name;
  /// A program's own task may not be safe to call from several threads.
  bool in_parallel = false;
};

struct ExampleSet {
  /// Such as "40 read, 2 cut, 1 dropped; 31% of their 2000 tokens count".
  std::string account(const Task& task) const;

  std::vector<Example> examples;
  /// With answers: for each example, a hash of its record's texts, without any label.
  std::vector<uint64_t> contents;
  /// Without: for each example, the fields with which its prediction names the record.
  std::vector<Prediction> origins;
  IgnoredFields ignored;
  RecordKind kind = RecordKind::text;
  int64_t read = 0;
  int64_t cut = 0;
  int64_t cut_answers = 0;
};

/// It warns of the records that were dropped, cut or empty, or not taken as they stand.
/// Throws InputError if none is left.
/// `take_so_far`, if given, is called after each group of records, and may take the examples and
/// their origins out of the set. With `is_idle`, a pipe has no more for now.
ExampleSet read_examples(const DataFiles& files, const ExampleOptions& options, const Logger& log,
                         const std::function<void(ExampleSet&, bool is_idle)>& take_so_far = {});

/// For a prompt that is in no file. `place` says where it is from.
Example encode_prompt(const Document& prompt, const std::string& place,
                      const ExampleOptions& options, const Logger& log);

/// Of their inputs, and of their parts.
int64_t count_tokens(std::span<const Example> examples);
/// Those that are not ignored, in their parts too.
int64_t count_targets(std::span<const Example> examples);

/// Of its ids, token types and targets, without its parts.
uint64_t hash_of_tokens(const Example& example);

}  // namespace hs
