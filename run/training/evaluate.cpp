#include "run/training/evaluate.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/distributed/agreement.h"
#include "src/tensor/batch_layout.h"

namespace hs {
namespace {

/// The sums of one metric over the batches.
struct MetricSums {
  /// Every rank calls these two.
  std::vector<float> each_figure(const Ranks& ranks) const {
    std::vector<float> figures;
    figures.reserve(elements.size());
    for (const auto& [total, count] : elements) {
      const double whole = ranks.sum(total);
      const double counted = ranks.sum(count);
      figures.push_back(counted == 0 ? NAN : static_cast<float>(whole / counted));
    }
    return figures;
  }

  float figure(const Ranks& ranks) const {
    double sum = 0;
    double ratios = 0;
    for (const auto& [total, count] : elements) {
      const double whole = ranks.sum(total);
      const double counted = ranks.sum(count);
      if (counted == 0) continue;
      sum += whole / counted;
      ++ratios;
    }
    return static_cast<float>(sum / ratios);
  }

  std::vector<std::pair<double, double>> elements;  // each a total and a count
  bool is_by_label = false;
};

using Sums = std::map<std::string, MetricSums>;

/// As a TrainStep weighs its micro-batches.
int64_t counted_in(const Batch& batch) {
  if (!batch.targets || batch.targets.dtype() != DType::int32) return count_rows(batch);
  return batch.targets.size() - std::ranges::count(batch.targets.to_ints(), kIgnoredTarget);
}

void add_metric(const Metric& metric, Sums& sums) {
  const auto& [name, total, count, is_by_label] = metric;
  require(is_identifier(name), "Metric", "the name is \"", name,
          "\", but must be of letters, digits and underscores");
  sums[name].is_by_label = is_by_label;
  auto& elements = sums[name].elements;
  if (elements.empty() && total) elements.resize(total.size());
  require(total && count && total.size() == std::ssize(elements) && count.size() == total.size(),
          "Metric", name, " needs a total and a count, of one size in every batch");
  const std::vector<float> totals = total.to_floats();
  const std::vector<float> counts = count.to_floats();
  for (size_t i = 0; i < elements.size(); ++i) {
    if (name == "loss" && counts[i] == 0) continue;  // a mean over nothing is not a number
    elements[i].first += totals[i];
    elements[i].second += counts[i];
  }
}

void add_batch(const Objective& objective, const Batch& batch, Sums& sums) {
  const std::vector<Metric> metrics =
      objective.metrics ? objective.metrics(batch) : std::vector<Metric>{};
  for (const Metric& metric : metrics) add_metric(metric, sums);
  if (std::ranges::count(metrics, "loss", &Metric::name) > 0) return;
  const auto counted = static_cast<double>(counted_in(batch));
  auto& [total, count] = sums.at("loss").elements.front();
  if (counted > 0) total += counted * objective.loss(batch).item();
  count += counted;
}

/// A rank that had no batch has not heard of the metrics, but must join in their sums.
void share_names(const Ranks& ranks, Sums& sums) {
  std::string own;
  for (const auto& [name, sum] : sums)
    own += concatenate(name, ' ', sum.elements.size(), ' ', int{sum.is_by_label}, ' ');
  for (int root = 0; root < ranks.count(); ++root) {
    std::istringstream names{broadcast(ranks, root, own)};
    size_t size = 0;
    bool is_by_label = false;
    for (std::string name; names >> name >> size >> is_by_label;) {
      sums[name].elements.resize(size);
      sums[name].is_by_label = is_by_label;
    }
  }
}

}  // namespace

std::set<std::string> metric_names(const Parameters& parameters, const Objective& objective,
                                   const ValidationBatches& batches) {
  std::set<std::string> names{"loss"};
  if (!objective.metrics) return names;
  const Inference inference{parameters.context()};
  const Autocast autocast{parameters.context(), parameters.amp()};
  for (const Metric& metric : objective.metrics(batches.make(parameters.context(), 0))) {
    if (!metric.is_by_label) names.insert(metric.name);
  }
  return names;
}

Evaluation evaluate(const Parameters& parameters, const Objective& objective,
                    const ValidationBatches& batches, const std::function<bool()>& should_stop) {
  const Context& context = parameters.context();
  const Ranks& ranks = context.ranks();
  const Inference inference{context};
  const Autocast autocast{context, parameters.amp()};

  Sums sums;
  sums["loss"].elements.resize(1);
  int64_t next = ranks.rank();
  run_collectively(ranks, [&] {
    for (; next < batches.count && !(should_stop && should_stop()); next += ranks.count()) {
      add_batch(objective, batches.make(context, next), sums);
    }
  });
  if (on_any_rank(ranks, next < batches.count)) return {};

  const MetricSums loss = sums.extract("loss").mapped();
  Evaluation result{loss.figure(ranks), std::llround(ranks.sum(loss.elements.front().second))};
  run_collectively(ranks, [&] {
    require(result.counted > 0, "validation", "every target is ignored, so there is no loss");
  });
  if (objective.metrics) share_names(ranks, sums);
  for (const auto& [name, sum] : sums) {
    if (sum.is_by_label) {
      result.by_label[name] = sum.each_figure(ranks);
    } else {
      result.metrics[name] = sum.figure(ranks);
    }
  }
  return result;
}

}  // namespace hs
