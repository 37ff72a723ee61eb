#include "run/training/best_metric.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "src/base/text.h"

namespace hs {

bool BestMetric::is_lower_better() const {
  constexpr std::array kErrors{"loss", "error", "mae", "mse", "rmse", "perplexity"};
  return std::ranges::count(kErrors, in_lower_case(name.substr(name.rfind('_') + 1))) > 0;
}

float BestMetric::of(const Validation& validation) const {
  if (name == "loss" || !std::isfinite(validation.loss)) return validation.loss;
  const auto found = validation.metrics.find(name);
  return found == validation.metrics.end() ? NAN : found->second;
}

bool BestMetric::is_better(const Validation& one, const Validation& other) const {
  if (!std::isfinite(of(one)) || !std::isfinite(of(other))) return std::isfinite(of(one));
  return is_lower_better() ? of(one) < of(other) : of(one) > of(other);
}

bool BestMetric::is_clearly_better(const Validation& one, const Validation& other) const {
  const float margin = std::max(0.02F * std::abs(of(one)), 0.005F);
  return is_better(one, other) &&
         (!std::isfinite(of(other)) || std::abs(of(one) - of(other)) > margin);
}

}  // namespace hs
