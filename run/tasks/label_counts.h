#pragma once

#include "halfstep/task.h"

namespace hs {

/// For each label, how many of a batch's records have it, were given it, and both.
struct LabelCounts {
  /// Both are [rows, labels], of ones and zeros.
  LabelCounts(const Tensor& wanted, const Tensor& chosen);

  /// Macro F1, and each label's precision and recall. As in scikit-learn, the first is the mean
  /// over the labels that a record has or was given.
  void add_metrics_to(std::vector<Metric>& metrics) const;
  Metric micro_f1() const;

  Tensor records;
  Tensor choices;
  Tensor hits;

 private:
  Metric macro_f1() const;
};

}  // namespace hs
