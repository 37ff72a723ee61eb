#include "run/training/start_up.h"

#include <algorithm>

#include "run/training/best_metric.h"
#include "run/training/evaluate.h"
#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs {

void require_best_metric(const Setup& setup) {
  const Config& config = setup.job.config;
  const TaskData& data = setup.job.data;
  if (data.validation.count == 0 && (config.patience > 0 || config.best_metric != "loss")) {
    config.reject(config.patience > 0 ? "train.patience" : "train.best_metric",
                  "needs validation data; set data.val_path or data.val_fraction");
  }
  if (config.best_metric == "loss") return;
  const auto names = metric_names(setup.parameters, setup.model.objective, data.validation);
  if (names.contains(config.best_metric)) return;
  config.reject("train.best_metric", "is ", shortened(config.best_metric),
                ", but this task's validation has only ", listed(names));
}

int64_t most_checkpoints(const Config& config) {
  int64_t held = config.checkpoint_every < 0 ? 2 : 1;
  for (const int64_t every : {config.checkpoint_every, config.eval_every}) {
    if (every > 0) held += std::max<int64_t>(config.steps - 1, 0) / every;
  }
  // Besides those that are kept: the best, and the new one before the oldest goes.
  if (config.keep_checkpoints > 0) held = std::min(held, config.keep_checkpoints + 2);
  // The one before the decay, and the best by then.
  if (config.optimizer.schedule.kind == Schedule::Kind::wsd) held += config.eval_every > 0 ? 2 : 1;
  return held;
}

void introduce(const Setup& setup, const Logger& log) {
  const Config& config = setup.job.config;
  const TaskData& data = setup.job.data;
  const Amp amp = setup.parameters.amp();
  inform(log, "device: ", to_string(setup.context.device()), " (", setup.context.device_name(),
         "), ", name_of(amp.precision()), " at ", name_of(amp.level()));
  const int64_t frozen = setup.parameters.count() - setup.count_trainable();
  const bool is_programs_own = std::ranges::count(config.from_program, ProgramPart::model) > 0;
  inform(log, "model: ", setup.parameters.count(), " parameters",
         frozen > 0 ? concatenate(", ", frozen, " of them frozen") : "",
         is_programs_own ? "" : concatenate(", a vocabulary of ", config.model.vocab_size));
  inform(log, "data: ", data.description, "; ", data.training_size, " ", data.unit,
         " to train on, ", data.validation_size, " to validate on");
  for (const std::string& note : data.notes) inform(log, note);
  if (config.ranks.count() > 1) {
    inform(log, "ranks: ", config.ranks.count(), ", which take ", config.sequences_per_step(),
           " sequences a step");
  }
  if (const BestMetric best{config.best_metric}; best.name != "loss") {
    inform(log, "the best checkpoint is that of the ",
           best.is_lower_better() ? "lowest " : "highest ", best.name);
  }
}

void list_fast_kernels(const Context& context, const Logger& log) {
  std::vector<std::string> chosen;
  for (const auto& [op, name, reason] : context.implementations()) {
    if (reason.empty()) chosen.push_back(concatenate(op, ": ", name));
  }
  if (!chosen.empty()) inform(log, "kernels: ", listed(chosen, "; "));
}

}  // namespace hs
