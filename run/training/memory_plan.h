#pragma once

#include "run/training/job.h"

namespace hs {

/// Makes the job fit by dry runs: first with smaller micro-batches if `data.batch_size` is `auto`,
/// and then by recomputing the fewest blocks if `train.recompute` is. Returns the last dry run, or
/// nothing if the job is too small to need one.
std::optional<DryRunResult> plan_memory(Job& job, const Logger& log);

/// What a job that does not fit would need with other settings, each from a dry run.
std::string advice_on_memory(const Job& job, const DryRunResult& result);

}  // namespace hs
