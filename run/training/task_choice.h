// Which task a run has.
#pragma once

#include "halfstep/saved_model.h"
#include "halfstep/task.h"
#include "run/data/run_files.h"

namespace hs {

Fit fit_of(const Task& task, const TransformerConfig& model);

bool has_head_for(const Task& task, const TransformerConfig& model);

/// The built-in task that a model of this shape is for.
Task natural_task(const TransformerConfig& model);

/// Such as "a T5, for the task seq2seq".
std::string describe_kind(const TransformerConfig& model);

/// The program's `own`, or that of the key `task`, which it sets unless `auto` comes to the model's
/// natural one. For `auto`, the fields of `records` may decide; it is empty when a run is resumed.
Task choose_task(Config& config, const std::optional<Task>& own,
                 const std::optional<SavedModel>& start, const DataFiles& records,
                 const Logger& log);

}  // namespace hs
