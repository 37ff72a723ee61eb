#pragma once

#include <set>

#include "run/data/task_data.h"

namespace hs {

struct Evaluation {
  float loss = 0;
  /// The targets, or else the rows, that the loss is a mean over; 0 if it was stopped.
  int64_t counted = 0;
  std::map<std::string, float> metrics;
  LabelMetrics by_label;
  std::vector<std::vector<int64_t>> confusion;
};

/// Those of the metrics that have one figure, "loss" among them. It runs the first batch.
std::set<std::string> metric_names(const Parameters& parameters, const Objective& objective,
                                   const ValidationBatches& batches);

/// The loss and the metrics over all batches, each weighted by what it counts. Ranks share out the
/// batches. `should_stop`, if given, is asked before each.
Evaluation evaluate(const Parameters& parameters, const Objective& objective,
                    const ValidationBatches& batches,
                    const std::function<bool()>& should_stop = {});

}  // namespace hs
