#pragma once

#include "run/training/job.h"

namespace hs {

DryRunResult dry_run(const Job& job, const Logger& log);

/// What to change in a job that does not fit.
std::string advice_on_memory(const Config& config, const DryRunResult& result);

}  // namespace hs
