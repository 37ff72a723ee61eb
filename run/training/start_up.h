// What a run checks and says as it starts.
#pragma once

#include "run/training/setup.h"

namespace hs {

/// A mistyped `train.best_metric` must not wait for the first validation, which may be hours away.
void require_best_metric(const Setup& setup);

/// How many the run's folder may hold at one time.
int64_t most_checkpoints(const Config& config);

/// Logs the device, the model and the data.
void introduce(const Setup& setup, const Logger& log);

/// After the first step. Each of the other kernels has had a warning of its own.
void list_fast_kernels(const Context& context, const Logger& log);

}  // namespace hs
