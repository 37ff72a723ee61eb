#pragma once

#include "run/diagnostics/comparison.h"
#include "run/training/job.h"

namespace hs {

struct CompareOptions {
  bool opt_levels = false;
  bool forward_only = false;
  /// How long each variant is timed.
  double seconds = 1;
};

/// Runs a config in every precision, from the same weights and batches, and times them in turns.
Comparison compare(const Job& job, const CompareOptions& options, const Logger& log);

}  // namespace hs
