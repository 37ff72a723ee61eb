// A task whose examples come from the program.
#pragma once

#include "halfstep/dataset.h"
#include "run/config/config.h"
#include "run/tasks/task_data.h"

namespace hs {

/// Without `validation`, the end of `training` is held out.
TaskData own_dataset_data(const Config& config, const Dataset& training,
                          const std::optional<Dataset>& validation);

}  // namespace hs
