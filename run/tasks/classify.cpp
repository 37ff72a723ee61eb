// An encoder or a decoder chooses one label for a text or a pair, or any number of them.
#include <algorithm>

#include "halfstep/ops.h"
#include "halfstep/task.h"
#include "run/data/labels.h"
#include "run/tasks/label_counts.h"
#include "run/tasks/sentence_steps.h"
#include "run/tasks/several_labels.h"

namespace hs {
namespace {

Fit fit_for_classify(const TransformerConfig& model) {
  const ModelKind kind = model.inputs().kind;
  if (kind == ModelKind::encoder_decoder) return Fit::none;
  const bool has_no_other_use =
      kind == ModelKind::encoder && model.labels == 0 && !has_sentence_steps(model);
  return (model.labels > 1 && model.head != HeadKind::tags) || has_no_other_use ? Fit::natural
                                                                                : Fit::possible;
}

bool has_a_class(const Record& record) {
  if (has_list_of_labels(record)) return true;
  const std::string name = label_named(record.text("label"));
  return !number_in(name) || is_whole_number(name) || may_mean_no_label(name);
}

Example text_to_classify(const Record& record, ExampleEncoder& encoder) {
  return encoder.input(record.text("text"), record.text("text_pair"));
}

Example text_with_class(const Record& record, ExampleEncoder& encoder) {
  Example example = text_to_classify(record, encoder);
  if (encoder.head() == HeadKind::several_labels) {
    example.values = label_flags(record, encoder);
  } else if (has_list_of_labels(record)) {
    throw InputError{"the label is a list, but the model chooses one label for a text"};
  } else {
    example.label = encoder.label(record.text("label"));
  }
  return example;
}

std::vector<Metric> class_metrics(const Tensor& logits, const Tensor& targets) {
  const Tensor classes = arange(logits.context(), logits.dim(1));
  const auto one_hot = [&](const Tensor& ids) { return eq(reshape(ids, {-1, 1}), classes); };
  const Tensor labelled = one_hot(targets);
  const Tensor chosen = mul(one_hot(argmax(logits)), reshape(sum(labelled, 1), {-1, 1}));
  const LabelCounts counts{labelled, chosen};
  const Tensor rows = sum(counts.records);
  std::vector<Metric> metrics{{"loss", mul(cross_entropy(logits, targets), rows), rows},
                              {"accuracy", sum(counts.hits), rows}};
  counts.add_metrics_to(metrics);
  constexpr int64_t kMostLabelsOfConfusion = 64;
  if (const int64_t count = logits.dim(1); count <= kMostLabelsOfConfusion) {
    const Tensor pairs =
        sum(mul(reshape(labelled, {-1, count, 1}), reshape(chosen, {-1, 1, count})), 0);
    metrics.push_back({"confusion", pairs, pairs});
  }
  return metrics;
}

Objective classify_objective(const TaskModel& model) {
  if (model.backbone->config().head == HeadKind::several_labels)
    return several_labels_objective(model);
  const auto likeliest = [model](const Example& /*text*/, std::span<const float> scores) {
    return Prediction{{{"label", model.labels[std::ranges::max_element(scores) - scores.begin()]},
                       {"scores", std::vector(scores.begin(), scores.end())}}};
  };
  return {.loss = [model](const Batch& batch) { return model.backbone->loss(batch); },
          .metrics =
              [model](const Batch& batch) {
                return class_metrics(model.backbone->logits(batch), batch.targets);
              },
          .outputs =
              [model](const Batch& batch) {
                return softmax(cast(model.backbone->logits(batch), DType::fp32));
              },
          .prediction_of = likeliest};
}

}  // namespace

Task classify_task() {
  return {.name = "classify",
          .schema = {.formats = {{.needed = {"text", "label"}, .optional = {"text_pair"}}},
                     .questions = {{.needed = {"text"}, .optional = {"text_pair"}}},
                     .example = "{text: sentence, label: category}"},
          .fit = fit_for_classify,
          .models = "BERT, DistilBERT, RoBERTa, ModernBERT or language model",
          .labels_of = labels_in,
          .accepts = has_a_class,
          .encode = text_with_class,
          .ask = text_to_classify,
          .build = classify_objective,
          .has_several_labels = has_list_of_labels};
}

}  // namespace hs
