// Next-token prediction on records.
#pragma once

#include "run/tasks/corpus.h"
#include "run/tasks/task_data.h"

namespace hs {

/// It settles `model.vocab_size` if that is `auto`.
TaskData record_data(Config& config, const RunFiles& files, const ModelsTokenizer& models,
                     const Logger& log);

}  // namespace hs
