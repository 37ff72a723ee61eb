#include "run/tasks/several_labels.h"

#include <set>

#include "halfstep/ops.h"
#include "run/data/labels.h"
#include "run/tasks/label_counts.h"
#include "src/base/text.h"

namespace hs {
namespace {

/// A program's own Dataset has them as its targets.
Tensor wanted_flags(const Batch& batch) {
  return batch.targets ? batch.targets : batch.at("values");
}

/// As scikit-learn has them, with a label chosen if its probability is over a half.
std::vector<Metric> flag_metrics(const Tensor& logits, const Tensor& wanted) {
  const Tensor chosen = gt(logits, 0);
  const LabelCounts counts{wanted, chosen};
  const Tensor rows = Tensor::full(logits.context(), {}, static_cast<float>(logits.dim(0)));
  std::vector<Metric> metrics{{"loss", mul(binary_cross_entropy(logits, wanted), rows), rows},
                              {"accuracy", sum(eq(sum(ne(chosen, wanted), 1), 0)), rows},
                              counts.micro_f1()};
  counts.add_metrics_to(metrics);
  return metrics;
}

}  // namespace

bool has_list_of_labels(const Record& record) {
  if (record.is_list("label")) return true;
  const std::string text = record.text("label");
  const std::string_view cell = trimmed(text);
  if (!cell.starts_with('[') || !cell.ends_with(']')) return false;
  // A class may well be called [other].
  return std::string_view{"]\"'-0123456789"}.find(trimmed(cell.substr(1)).front()) !=
         std::string_view::npos;
}

std::vector<std::string> labels_in(const Record& record) {
  if (!has_list_of_labels(record)) return {record.text("label")};
  std::vector<std::string> labels = record.texts("label");
  std::set<std::string> numbers;
  for (const std::string& label : labels) {
    const std::string name = label_named(label);
    if ((name != "0" && name != "1" && name != "true" && name != "false") ||
        numbers.insert(name).second)
      continue;
    throw input_error("the list of labels has ", name,
                      " twice; list the names or the indices of the labels that apply, and not a "
                      "flag for each label");
  }
  return labels;
}

std::vector<float> label_flags(const Record& record, ExampleEncoder& encoder) {
  std::vector<float> flags(encoder.labels().size());
  for (const std::string& name : labels_in(record)) {
    if (const int32_t index = encoder.label(name); index >= 0) flags[index] = 1;
  }
  return flags;
}

Objective several_labels_objective(const TaskModel& model) {
  const auto likely = [model](const Example& /*text*/, std::span<const float> scores) {
    std::vector<std::string> names;
    for (size_t i = 0; i < scores.size(); ++i) {
      if (scores[i] > 0.5F) names.push_back(model.labels[i]);
    }
    return Prediction{{{"labels", names}, {"scores", std::vector(scores.begin(), scores.end())}}};
  };
  return {.loss =
              [model](const Batch& batch) {
                const Tensor logits = model.backbone->logits(batch);
                return mean_over_rows(
                    binary_cross_entropy(logits, wanted_flags(batch), Reduction::none), batch);
              },
          .metrics =
              [model](const Batch& batch) {
                return flag_metrics(model.backbone->logits(batch), wanted_flags(batch));
              },
          .outputs =
              [model](const Batch& batch) {
                return sigmoid(cast(model.backbone->logits(batch), DType::fp32));
              },
          .prediction_of = likely};
}

}  // namespace hs
