#include "run/tasks/scoring.h"

namespace hs {
namespace {

/// A classifier's tally has these for each label.
enum Count : uint8_t { kLabelled, kChosen, kBoth, kCounts };

/// Macro F1 is the mean over the labels that a record has or was given, as in scikit-learn.
std::map<std::string, float> figures_of(const std::vector<double>& counts) {
  double records = 0;
  double right = 0;
  double f1_sum = 0;
  double labels = 0;
  for (size_t first = 0; first < counts.size(); first += kCounts) {
    const double* of_label = &counts[first];
    if (of_label[kLabelled] + of_label[kChosen] == 0) continue;
    records += of_label[kLabelled];
    right += of_label[kBoth];
    f1_sum += 2 * of_label[kBoth] / (of_label[kLabelled] + of_label[kChosen]);
    ++labels;
  }
  return {{"accuracy", static_cast<float>(right / records)},
          {"macro_f1", static_cast<float>(f1_sum / labels)}};
}

Tally tally_of(const std::shared_ptr<Backbone>& model) {
  const auto add = [model](const Batch& batch, std::vector<double>& counts) {
    const Tensor logits = model->logits(batch);
    const std::vector<int32_t> chosen = hs::argmax(logits).to_ints();
    const std::vector<int32_t> labelled = batch.targets.to_ints();
    for (size_t row = 0; row < chosen.size(); ++row) {
      if (labelled[row] < 0 || labelled[row] >= model->config().labels) continue;
      ++counts[(kCounts * labelled[row]) + kLabelled];
      ++counts[(kCounts * chosen[row]) + kChosen];
      if (chosen[row] == labelled[row]) ++counts[(kCounts * chosen[row]) + kBoth];
    }
    return cross_entropy(logits, batch.targets);
  };
  return {kCounts * model->config().labels, add, figures_of};
}

}  // namespace

BuiltModel scored(const std::shared_ptr<Backbone>& model) {
  BuiltModel built{{[model](const Batch& batch) { return model->loss(batch); }}};
  if (model->config().labels > 0) built.tally = tally_of(model);
  return built;
}

}  // namespace hs
