// An encoder or a decoder chooses one label for a text or a pair.
#include <algorithm>

#include "halfstep/ops.h"
#include "halfstep/task.h"
#include "run/data/labels.h"

namespace hs {
namespace {

Fit fit_for_classify(const TransformerConfig& model) {
  const ModelKind kind = model.inputs().kind;
  if (kind == ModelKind::encoder_decoder) return Fit::none;
  const bool has_no_other_use = kind == ModelKind::encoder && model.labels == 0;
  return model.labels > 1 || has_no_other_use ? Fit::natural : Fit::possible;
}

std::vector<std::string> the_one_label(const Record& record) {
  if (!record.is_list("label")) return {record.text("label")};
  throw InputError{"the label must be one name or number; a record cannot have several labels"};
}

bool has_a_class(const Record& record) {
  const std::string name = label_named(record.text("label"));
  return !number_in(name) || is_whole_number(name) || may_mean_no_label(name);
}

Example text_to_classify(const Record& record, ExampleEncoder& encoder) {
  return encoder.input(record.text("text"), record.text("text_pair"));
}

Example text_with_class(const Record& record, ExampleEncoder& encoder) {
  Example example = text_to_classify(record, encoder);
  example.label = encoder.label(the_one_label(record).front());
  return example;
}

/// Macro F1 is the mean over the labels that a record has or was given, as in scikit-learn.
std::vector<Metric> class_metrics(const Tensor& logits, const Tensor& targets) {
  const std::vector<int32_t> chosen = argmax(logits).to_ints();
  const std::vector<int32_t> labelled = targets.to_ints();
  std::vector<float> right(logits.dim(1));
  std::vector<float> times_labelled(logits.dim(1));
  std::vector<float> times_chosen(logits.dim(1));
  for (size_t row = 0; row < chosen.size(); ++row) {
    if (labelled[row] < 0 || labelled[row] >= logits.dim(1)) continue;
    ++times_labelled[labelled[row]];
    ++times_chosen[chosen[row]];
    if (chosen[row] == labelled[row]) ++right[chosen[row]];
  }
  const Tensor hits = Tensor::from_floats(logits.context(), {logits.dim(1)}, right);
  const Tensor records = Tensor::from_floats(logits.context(), {logits.dim(1)}, times_labelled);
  const Tensor choices = Tensor::from_floats(logits.context(), {logits.dim(1)}, times_chosen);
  const Tensor rows = sum(records);
  return {{"loss", mul(cross_entropy(logits, targets), rows), rows},
          {"accuracy", sum(hits), rows},
          {"macro_f1", scale(hits, 2), add(records, choices)},
          {.name = "precision", .total = hits, .count = choices, .is_by_label = true},
          {.name = "recall", .total = hits, .count = records, .is_by_label = true}};
}

std::vector<Prediction> likeliest_classes(const Tensor& logits,
                                          const std::vector<std::string>& labels) {
  const std::vector<float> all = softmax(cast(logits, DType::fp32)).to_floats();
  std::vector<Prediction> answers;
  for (auto first = all.begin(); first != all.end(); first += std::ssize(labels)) {
    const std::vector<float> scores(first, first + std::ssize(labels));
    answers.push_back({{{"label", labels[std::ranges::max_element(scores) - scores.begin()]},
                        {"scores", scores}}});
  }
  return answers;
}

Objective classify_objective(const TaskModel& model) {
  return {[model](const Batch& batch) { return model.backbone->loss(batch); },
          [model](const Batch& batch) {
            return class_metrics(model.backbone->logits(batch), batch.targets);
          },
          [model](const Questions& questions) {
            return likeliest_classes(model.backbone->logits(questions.batch), model.labels);
          }};
}

}  // namespace

Task classify_task() {
  return {.name = "classify",
          .schema = {.formats = {{.needed = {"text", "label"}, .optional = {"text_pair"}}},
                     .questions = {{.needed = {"text"}, .optional = {"text_pair"}}},
                     .example = "{text: sentence, label: category}"},
          .fit = fit_for_classify,
          .models = "BERT, DistilBERT, RoBERTa or language model",
          .labels_of = the_one_label,
          .accepts = has_a_class,
          .encode = text_with_class,
          .ask = text_to_classify,
          .build = classify_objective};
}

}  // namespace hs
