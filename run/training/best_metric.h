#pragma once

#include <string>

#include "halfstep/run.h"

namespace hs {

/// Compares validations by the key `train.best_metric`.
struct BestMetric {
  /// True if its name ends in a word for an error, such as loss or mae.
  bool is_lower_better() const;
  /// Not finite if the validation has no such metric, or if its loss is not finite.
  float of(const Validation& validation) const;
  bool is_better(const Validation& one, const Validation& other) const;
  /// By more than validations of about equal models differ.
  bool is_clearly_better(const Validation& one, const Validation& other) const;

  std::string name;
};

}  // namespace hs
