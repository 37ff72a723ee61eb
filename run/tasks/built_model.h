#pragma once

#include "halfstep/run.h"
#include "run/logs/sample.h"

namespace hs {

/// For figures of validation that are no ratio of two sums, as F1 is not.
struct Tally {
  /// How many counts there are. They add up over batches and ranks.
  int64_t size = 0;
  /// Adds a batch to the counts, and returns its loss from the same forward pass.
  std::function<Tensor(const Batch&, std::vector<double>& counts)> add;
  std::function<std::map<std::string, float>(const std::vector<double>& counts)> figures;
};

/// A model on a device.
struct BuiltModel {
  Objective objective;
  std::optional<Tally> tally;
  /// What the model writes for a few prompts. It may be absent.
  std::function<std::vector<Sample>()> samples;
};

}  // namespace hs
