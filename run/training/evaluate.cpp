#include "run/training/evaluate.h"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <utility>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "halfstep/ops.h"
#include "run/training/best_metric.h"
#include "run/training/forward_passes.h"
#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/distributed/agreement.h"
#include "src/tensor/batch_layout.h"

namespace hs {
namespace {

constexpr const char* kConfusion = "confusion";

/// The sums of one metric over the batches.
struct MetricSums {
  /// Every rank calls these three.
  std::vector<std::vector<int64_t>> square_of_totals(const Ranks& ranks) const {
    const auto side = static_cast<size_t>(std::sqrt(elements.size()));
    std::vector<std::vector<int64_t>> rows(side);
    for (size_t i = 0; i < side * side; ++i)
      rows[i / side].push_back(std::llround(ranks.sum(elements[i].first)));
    return rows;
  }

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

  float figure(const Ranks& ranks, float without_counts = NAN) const {
    double sum = 0;
    double ratios = 0;
    for (const auto& [total, count] : elements) {
      const double whole = ranks.sum(total);
      const double counted = ranks.sum(count);
      if (counted == 0) continue;
      sum += whole / counted;
      ++ratios;
    }
    return ratios > 0 ? static_cast<float>(sum / ratios) : without_counts;
  }

  std::vector<std::pair<double, double>> elements;  // each a total and a count
  bool is_by_label = false;
};

using Sums = std::map<std::string, MetricSums>;

/// As a TrainStep weighs its micro-batches.
Tensor counted_in(const Context& context, const Batch& batch) {
  if (batch.targets && batch.targets.dtype() == DType::int32)
    return sum(ne(batch.targets, kIgnoredTarget));
  return Tensor::full(context, {}, static_cast<float>(count_rows(batch)));
}

/// Adds up the metrics of batches. Their figures are read many batches at a time, so that the
/// device does not wait for the host in between.
class Scorer {
 public:
  Scorer(const Context& context, const Objective& objective)
      : context_(context),
        objective_(objective),
        passes_(
            context, "validation", [this](const Batch& batch) { return figures_of(batch); },
            !objective.has_metrics_on_host) {
    sums_["loss"].elements.resize(1);
  }

  void add(const Batch& batch) {
    constexpr size_t kMostUnread = 256;
    Tensor figures = passes_(batch);
    unread_.emplace_back(std::move(figures), parts_.at(layout_of(batch)));
    if (unread_.size() == kMostUnread) read();
  }

  Sums finish() {
    read();
    return std::move(sums_);
  }

 private:
  /// A metric among a batch's figures: its totals, and then its counts.
  struct Part {
    std::string name;
    bool is_mean = false;  // in place of a total
  };

  void check(const Metric& metric) {
    const auto& [name, total, count, is_by_label] = metric;
    require(is_identifier(name), "Metric", "the name is \"", name,
            "\", but must be of letters, digits and underscores");
    sums_[name].is_by_label = is_by_label;
    auto& elements = sums_[name].elements;
    if (elements.empty() && total) elements.resize(total.size());
    require(total && count && total.size() == std::ssize(elements) && count.size() == total.size(),
            "Metric", name, " needs a total and a count, of one size in every batch");
  }

  Tensor figures_of(const Batch& batch) {
    std::vector<Metric> metrics =
        objective_.metrics ? objective_.metrics(batch) : std::vector<Metric>{};
    const bool has_loss = std::ranges::count(metrics, "loss", &Metric::name) > 0;
    if (!has_loss) metrics.push_back({"loss", objective_.loss(batch), counted_in(context_, batch)});
    std::vector<Part> parts;
    std::vector<Tensor> figures;
    for (const Metric& metric : metrics) {
      check(metric);
      parts.push_back({metric.name, !has_loss && metric.name == "loss"});
      for (const Tensor& figure : {metric.total, metric.count})
        figures.push_back(reshape(cast(figure, DType::fp32), {figure.size()}));
    }
    parts_[layout_of(batch)] = std::move(parts);
    return concat(figures);
  }

  void read() {
    for (const auto& [tensor, parts] : std::exchange(unread_, {})) {
      const std::vector<float> figures = tensor.to_floats();
      auto next = figures.begin();
      for (const auto& [name, is_mean] : parts) {
        auto& elements = sums_.at(name).elements;
        for (auto& [total, count] : elements) {
          const double counted = next[std::ssize(elements)];
          const double figure = *next++;
          if (name == "loss" && counted == 0) continue;  // a mean over nothing is not a number
          total += is_mean ? counted * figure : figure;
          count += counted;
        }
        next += std::ssize(elements);
      }
    }
  }

  Context context_;
  const Objective& objective_;
  Sums sums_;
  std::map<std::string, std::vector<Part>> parts_;  // by the batch's layout
  std::vector<std::pair<Tensor, std::vector<Part>>> unread_;
  ForwardPasses passes_;
};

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
    if (!metric.is_by_label && metric.name != kConfusion) names.insert(metric.name);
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
  int64_t next = ranks.rank();
  run_collectively(ranks, [&] {
    Scorer scorer{context, objective};
    for (; next < batches.count && !(should_stop && should_stop()); next += ranks.count()) {
      scorer.add(batches.make(context, next));
    }
    if (next >= batches.count) sums = scorer.finish();
  });
  if (on_any_rank(ranks, next < batches.count)) return {};

  const MetricSums loss = sums.extract("loss").mapped();
  Evaluation result{loss.figure(ranks), std::llround(ranks.sum(loss.elements.front().second))};
  run_collectively(ranks, [&] {
    require(result.counted > 0, "validation", "every target is ignored, so there is no loss");
  });
  if (objective.metrics) share_names(ranks, sums);
  for (const auto& [name, sum] : sums) {
    if (name == kConfusion) {
      result.confusion = sum.square_of_totals(ranks);
    } else if (sum.is_by_label) {
      result.by_label[name] = sum.each_figure(ranks);
    } else {
      result.metrics[name] = sum.figure(ranks, BestMetric{name}.is_lower_better() ? NAN : 0);
    }
  }
  return result;
}

}  // namespace hs
