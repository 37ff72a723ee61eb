// Next-token prediction on texts, completions and chats.
#include "halfstep/task.h"

namespace hs {
namespace {

Fit fit_for_lm(const TransformerConfig& model) {
  return model.inputs().kind == ModelKind::decoder && model.labels == 0 ? Fit::natural : Fit::none;
}

Objective lm_objective(const TaskModel& model) {
  return {.loss = [model](const Batch& batch) { return model.backbone->loss(batch); },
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
