// The tasks classify and seq2seq.
#pragma once

#include "run/tasks/corpus.h"
#include "run/tasks/task_data.h"

namespace hs {

/// The one task that a model of this shape is for.
Task task_of(const TransformerConfig& model);

/// Such as "a T5, for the task seq2seq".
std::string describe_kind(const TransformerConfig& model);

/// `labels` are those of the model's head. They are kept if `tokenizer` is binding, and else only
/// if they fit the data. It settles the number of labels in `config`.
TaskData example_data(Config& config, const RunFiles& files, const ModelsTokenizer& tokenizer,
                      const std::vector<std::string>& labels, const Logger& log);

}  // namespace hs
