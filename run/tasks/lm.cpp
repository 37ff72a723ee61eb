// Next-token prediction on texts, completions and chats.
#include "run/tasks/lm.h"

#include "halfstep/ops.h"
#include "run/data/packed_rows.h"

namespace hs {
namespace {

Fit fit_for_lm(const TransformerConfig& model) {
  return model.inputs().kind == ModelKind::decoder && model.labels == 0 ? Fit::natural : Fit::none;
}

/// The head is about a tenth of a step, so it leaves out the tokens that do not count if it can.
Tensor next_token_loss(const Backbone& model, const Batch& batch) {
  const Tensor places = batch.find(kCountedPlaces);
  if (!places) return model.loss(batch);
  const Tensor states = model.head_inputs(batch);
  const Tensor rows = cast(reshape(arange(model.context(), states.dim(0)), {-1, 1}), DType::fp32);
  const Tensor tokens =
      add(scale(rows, static_cast<float>(states.dim(1))), cast(places, DType::fp32));
  return model.head().loss(
      embedding(cast(tokens, DType::int32), reshape(states, {-1, states.dim(2)})),
      gather(batch.targets, 1, places));
}

Objective lm_objective(const TaskModel& model) {
  return {.loss = [model](const Batch& batch) { return next_token_loss(*model.backbone, batch); },
          .writer = model.backbone};
}

}  // namespace

Task lm_task() {
  return {.name = "lm",
          .schema = Document::schema(),
          .fit = fit_for_lm,
          .models = "language model",
          .is_next_token = true,
          .writes_text = true,
          .encode = [](const Record& record,
                       ExampleEncoder& encoder) { return encoder.next_tokens(record.document()); },
          .ask = [](const Record& record,
                    ExampleEncoder& encoder) { return encoder.prompt(record.document()); },
          .build = lm_objective};
}

}  // namespace hs
