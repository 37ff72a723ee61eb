// An encoder or a decoder gives a text or a pair a number, as a cross-encoder
// reranker does.
#include <cmath>

#include "halfstep/ops.h"
#include "halfstep/task.h"
#include "run/data/labels.h"

namespace hs {
namespace {

Fit fit_for_regress(const TransformerConfig& model) {
  if (model.inputs().kind == ModelKind::encoder_decoder) return Fit::none;
  return model.labels == 1 ? Fit::natural : Fit::possible;
}

/// Nothing unless the label is a number that fp32 holds.
std::optional<float> score_in(const Record& record) {
  const auto score = static_cast<float>(number_in(label_named(record.text("label"))).value_or(NAN));
  return std::isfinite(score) ? std::optional{score} : std::nullopt;
}

Example text_to_score(const Record& record, ExampleEncoder& encoder) {
  return encoder.input(record.text("text"), record.text("text_pair"));
}

Example text_with_score(const Record& record, ExampleEncoder& encoder) {
  const std::optional<float> score = score_in(record);
  if (!score) {
    throw input_error("the label ", shown_label(record.text("label")),
                      " is no finite number, as the task regress needs; classes "
                      "are for the task classify");
  }
  Example example = text_to_score(record, encoder);
  example.values = {*score};
  return example;
}

/// [rows, 1], in fp32. A program's own Dataset has the scores as its targets.
Tensor score_errors(const Backbone& model, const Batch& batch) {
  const Tensor wanted = batch.targets ? batch.targets : batch.at("values");
  return sub(cast(model.logits(batch), DType::fp32), reshape(wanted, {-1, 1}));
}

Objective regress_objective(const TaskModel& model) {
  const auto loss = [model](const Batch& batch) {
    const Tensor errors = score_errors(*model.backbone, batch);
    return mean_over_rows(mul(errors, errors), batch);
  };
  const auto metrics = [model](const Batch& batch) {
    const Tensor errors = score_errors(*model.backbone, batch);
    const Tensor rows = Tensor::full(errors.context(), {}, static_cast<float>(errors.size()));
    return std::vector<Metric>{{"loss", sum(mul(errors, errors)), rows},
                               {"mae", sum(abs(errors)), rows}};
  };
  return {.loss = loss,
          .metrics = metrics,
          .outputs = [model](const Batch& batch) { return model.backbone->logits(batch); },
          .prediction_of =
              [](const Example& /*text*/, std::span<const float> score) {
                return Prediction{{{"score", score.front()}}};
              }};
}

}  // namespace

Task regress_task() {
  return {.name = "regress",
          .schema = {.formats = {{.needed = {"text", "label"}, .optional = {"text_pair"}}},
                     .questions = {{.needed = {"text"}, .optional = {"text_pair"}}},
                     .example = "{text: query, text_pair: passage, label: score}"},
          .fit = fit_for_regress,
          .models = "BERT, DistilBERT, RoBERTa, ModernBERT or language model",
          .outputs = 1,
          .accepts = [](const Record& record) { return score_in(record).has_value(); },
          .encode = text_with_score,
          .ask = text_to_score,
          .build = regress_objective};
}

}  // namespace hs
