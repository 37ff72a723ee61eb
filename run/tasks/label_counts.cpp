#include "run/tasks/label_counts.h"

#include "halfstep/ops.h"

namespace hs {

LabelCounts::LabelCounts(const Tensor& wanted, const Tensor& chosen)
    : records(sum(wanted, 0)), choices(sum(chosen, 0)), hits(sum(mul(wanted, chosen), 0)) {}

void LabelCounts::add_metrics_to(std::vector<Metric>& metrics) const {
  metrics.push_back(macro_f1());
  metrics.push_back({.name = "precision", .total = hits, .count = choices, .is_by_label = true});
  metrics.push_back({.name = "recall", .total = hits, .count = records, .is_by_label = true});
}

Metric LabelCounts::macro_f1() const { return {"macro_f1", scale(hits, 2), add(records, choices)}; }

Metric LabelCounts::micro_f1() const {
  const Metric each = macro_f1();
  return {"micro_f1", sum(each.total), sum(each.count)};
}

}  // namespace hs
