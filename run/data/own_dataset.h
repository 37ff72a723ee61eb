// A task whose examples come from the program.
#pragma once

#include "halfstep/dataset.h"
#include "run/config/config.h"
#include "run/data/task_data.h"

namespace hs {

/// Throws InputError for an empty one, which is the member `name` of `options`.
void require_examples(const char* options, const char* name, const Dataset& dataset);

/// The `count` examples from `first` on, `rows` at a time.
ValidationBatches batches_in_order(const Dataset& dataset, int64_t first, int64_t count,
                                   int64_t rows);

/// Without `validation`, the end of `training` is held out.
TaskData own_dataset_data(Config& config, const Dataset& training,
                          const std::optional<Dataset>& validation);

}  // namespace hs
