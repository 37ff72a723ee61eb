#pragma once

#include "run/data/task_data.h"
#include "run/folder/run_folder.h"
#include "run/folder/run_progress.h"

namespace hs {

/// How far a run has come that goes on with this config and data. It warns of what has changed, and
/// resets the best validation if later ones will not compare with it. Every rank calls it.
RunProgress resumed_progress(const EarlierRun& earlier, const Config& config, const TaskData& data,
                             const Logger& log);

}  // namespace hs
