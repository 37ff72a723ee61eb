// Next-token prediction on records.
#pragma once

#include "run/tasks/corpus.h"
#include "run/tasks/task_data.h"

namespace hs {

/// It settles `model.vocab_size` if that is `auto`.
TaskData record_data(Config& config, const RunFiles& files, const ModelsTokenizer& models,
                     const Logger& log);

/// What the data of any task on records starts as.
TaskData records_of(const RunFiles& files, const Tokenizer& tokenizer);

/// For when none of the `records` is held out. It says nothing if that is what was asked for.
void warn_of_no_validation(const Config& config, int64_t records, const Logger& log);

}  // namespace hs
