// Direct preference optimization: a language model learns to favour the chosen answer over the
// rejected one, each measured against the model that the run started from.
#include "halfstep/autocast.h"
#include "halfstep/ops.h"
#include "halfstep/task.h"
#include "run/tasks/joined_parts.h"
#include "run/tasks/lm.h"

namespace hs {
namespace {

Fit fit_for_preference(const TransformerConfig& model) {
  const bool writes =
      model.inputs().kind == ModelKind::decoder && model.labels == 0 && model.causal;
  return writes ? Fit::possible : Fit::none;
}

/// The chosen answer, with the rejected one as its part.
Example chosen_and_rejected(const Record& record, ExampleEncoder& encoder) {
  const auto [better, worse] = record.preference();
  Example chosen = encoder.next_tokens(better);
  Example rejected = encoder.next_tokens(worse);
  if (chosen.ids.empty() || rejected.ids.empty()) return {};
  if (!chosen.parts.empty() || !rejected.parts.empty()) {
    encoder.warn("had to be dropped, since the chat template lays its several answers out apart");
    return {};
  }
  if (chosen.ids == rejected.ids) {
    encoder.warn(
        "had to be dropped, since the chosen and the rejected answer do not differ within " +
        std::to_string(encoder.seq_len()) + " tokens");
    return {};
  }
  chosen.parts.push_back(std::move(rejected));
  return chosen;
}

/// [rows]: that of each row's counted tokens together.
Tensor log_probabilities(const Backbone& model, const Batch& batch) {
  const Tensor losses = linear_cross_entropy(model.head_inputs(batch), model.head().operands(),
                                             batch.targets, {.reduction = Reduction::none});
  const Autocast off{losses.context(), Precision::fp32};
  return neg(sum(losses, 1));
}

/// [rows]: the chosen answer's reward less the rejected one's.
Tensor reward_margins(const TaskModel& model, const Batch& batch) {
  const Batch both = joined_parts(batch);
  const Tensor now = log_probabilities(*model.backbone, both);
  const Autocast off{now.context(), Precision::fp32};
  const Tensor rewards = scale(sub(now, model.reference(both)), model.preference_beta);
  const int64_t rows = batch.inputs.dim(0);
  return sub(slice(rewards, 0, rows), slice(rewards, rows, 2 * rows));
}

Objective preference_objective(const TaskModel& model) {
  Objective objective = lm_task().build(model);
  objective.is_mean_over_rows = true;
  objective.loss = [model](const Batch& batch) {
    return neg(mean_over_rows(log_sigmoid(reward_margins(model, batch)), batch));
  };
  objective.metrics = [model](const Batch& batch) {
    const Tensor margins = reward_margins(model, batch);
    const Tensor rows = Tensor::full(margins.context(), {}, static_cast<float>(margins.size()));
    return std::vector<Metric>{{"loss", neg(sum(log_sigmoid(margins))), rows},
                               {"accuracy", sum(gt(margins, 0)), rows},
                               {"margin", sum(margins), rows}};
  };
  return objective;
}

}  // namespace

Task preference_task() {
  Task task = lm_task();
  task.name = "preference";
  task.schema.formats = {
      {.needed = {"prompt", "chosen", "rejected"}, .optional = {"input"}},
      {.needed = {"instruction", "chosen", "rejected"}, .optional = {"input"}},
      {.needed = {"conversations", "chosen", "rejected"}, .optional = {"role", "content"}},
      {.needed = {"chosen", "rejected"}, .optional = {"role", "content"}}};
  task.schema.example = "{prompt: question, chosen: good, rejected: bad}";
  task.fit = fit_for_preference;
  task.is_next_token = false;
  task.encode = chosen_and_rejected;
  task.reference = log_probabilities;
  // Low, since it is to move a trained model only a little.
  task.learning_rate = [](bool with_lora) { return with_lora ? 5e-5F : 1e-6F; };
  task.build = preference_objective;
  return task;
}

}  // namespace hs
