#pragma once

#include "run/folder/run_folder.h"
#include "run/training/job.h"

namespace hs {

/// Trains, validates and writes the run's folder. It speaks only through the log and the callbacks
/// of `options`. With `earlier`, the job's model must have the weights of its checkpoint.
RunResult run_training(const Job& job, const std::optional<EarlierRun>& earlier,
                       const RunOptions& options);

}  // namespace hs
