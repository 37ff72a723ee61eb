#include "run/training/evaluate.h"

#include <algorithm>
#include <sstream>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/distributed/agreement.h"
#include "src/tensor/batch_layout.h"

namespace hs {
namespace {

struct WeightedMean {
  /// Every rank calls it.
  float over(const Ranks& ranks) const {
    return static_cast<float>(ranks.sum(total) / ranks.sum(count));
  }

  double total = 0;
  double count = 0;
};

using Means = std::map<std::string, WeightedMean>;

/// As a TrainStep weighs its micro-batches.
int64_t counted_in(const Batch& batch) {
  if (!batch.targets || batch.targets.dtype() != DType::int32) return count_rows(batch);
  return batch.targets.size() - std::ranges::count(batch.targets.to_ints(), kIgnoredTarget);
}

void add_metrics(const std::vector<Metric>& metrics, Means& means) {
  for (const auto& [name, total, count] : metrics) {
    require(is_identifier(name) && name != "loss", "Metric", "the name is \"", name,
            "\", but must be of letters, digits and underscores, and not be loss");
    require(total && count && total.size() == 1 && count.size() == 1, "Metric", name,
            " needs a total and a count of one element each");
    means[name].total += total.item();
    means[name].count += count.item();
  }
}

/// A rank that had no batch has not heard of the metrics, but must join in their sums.
void share_names(const Ranks& ranks, Means& means) {
  std::string own;
  for (const auto& [name, mean] : means) own += name + ' ';
  for (int root = 0; root < ranks.count(); ++root) {
    std::istringstream names{broadcast(ranks, root, own)};
    for (std::string name; names >> name;) means.try_emplace(name);
  }
}

}  // namespace

Evaluation evaluate(const Parameters& parameters, const BuiltModel& model,
                    const ValidationBatches& batches, const std::function<bool()>& should_stop) {
  const Context& context = parameters.context();
  const Ranks& ranks = context.ranks();
  const Inference inference{context};
  const Autocast autocast{context, parameters.amp()};

  const Objective& objective = model.objective;
  const std::optional<Tally>& tally = model.tally;
  std::vector<double> counts(tally ? tally->size : 0);
  WeightedMean loss;
  Means metrics;
  int64_t next = ranks.rank();
  run_collectively(ranks, [&] {
    for (; next < batches.count && !(should_stop && should_stop()); next += ranks.count()) {
      const Batch batch = batches.make(context, next);
      if (const auto counted = static_cast<double>(counted_in(batch)); counted > 0) {
        loss.total += counted * (tally ? tally->add(batch, counts) : objective.loss(batch)).item();
        loss.count += counted;
      }
      if (objective.metrics) add_metrics(objective.metrics(batch), metrics);
    }
  });
  if (on_any_rank(ranks, next < batches.count)) return {};

  Evaluation result{loss.over(ranks), static_cast<int64_t>(ranks.sum(loss.count))};
  run_collectively(ranks, [&] {
    require(result.counted > 0, "validation", "every target is ignored, so there is no loss");
  });
  for (double& count : counts) count = ranks.sum(count);
  if (tally) result.metrics = tally->figures(counts);
  if (objective.metrics) share_names(ranks, metrics);
  for (const auto& [name, mean] : metrics) result.metrics[name] = mean.over(ranks);
  return result;
}

}  // namespace hs
