// The one way from files of records to batches, for every task.
#pragma once

#include "run/data/examples.h"
#include "run/data/task_data.h"
#include "run/data/tokenizer_choice.h"

namespace hs {

/// Whether the task's records are documents, which `data.layout` and its like lay out.
bool has_layout(const Task& task, const TransformerConfig& model);

/// Whether `task` takes the files as records, if `format` is asked for. It warns of records that
/// would be read as text.
bool are_records(const DataFiles& files, const Task& task, std::optional<DataFormat> format,
                 const Logger& log);

/// As the config's keys have them.
ExampleOptions example_options(const Config& config, const Task& task, const Tokenizer& tokenizer,
                               const std::vector<std::string>& labels);

/// Reads, encodes, holds out and batches. `labels` are those of the model's head. They are kept if
/// `tokenizer` is binding, and else only if they fit the data. It settles `model.vocab_size`,
/// `data.layout`, `data.date`, `data.record_kind` and the size of a step. `held_out`, if given,
/// gets a copy of the examples of validation.
TaskData record_data(Config& config, const Task& task, const RunFiles& files,
                     const ModelsTokenizer& tokenizer, const std::vector<std::string>& labels,
                     const Logger& log, std::vector<Example>* held_out = nullptr);

/// Each of the examples once, or as many as `train.eval_batches` allows.
SizedBatches batches_to_score(std::vector<Example> examples, const Task& task,
                              const Config& config);

}  // namespace hs
