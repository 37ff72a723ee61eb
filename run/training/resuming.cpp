#include "run/training/resuming.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "run/data/run_files.h"
#include "src/base/text.h"
#include "src/distributed/agreement.h"

namespace hs {
namespace {

/// Whether validation now measures something else, though the files are the same.
bool changes_the_loss(const Difference& change) {
  constexpr std::array kHarmless{"data.path",       "data.val_path",   "data.tokenizer",
                                 "data.batch_size", "data.shuffle",    "data.packing",
                                 "data.format",     "data.span_epochs"};
  return change.key == "train.eval_batches" || change.key == "preference.beta" ||
         change.key == "train.best_metric" ||
         (change.key.starts_with("data.") && std::ranges::count(kHarmless, change.key) == 0);
}

void require_steps_left(const Config& config, int64_t step,
                        const std::optional<std::string>& new_data) {
  if (step < config.steps || (step == config.steps && !new_data)) return;
  config.reject(config.epochs ? "train.epochs" : "train.steps", "comes to ",
                quantity(config.steps, "step"), ", but the run is at step ", step,
                ", so nothing is left to train", new_data ? concatenate(" (", *new_data, ')') : "",
                "; raise it, or start a new run with model.init_from");
}

void start_best_anew(RunProgress& progress, const std::string& cause, const Logger& log) {
  warn(log, cause, "; losses from before cannot be compared, so the best starts anew",
       progress.best ? concatenate(". The one so far, of step ", progress.best->step, ", is kept")
                     : "");
  if (progress.best) progress.earlier_bests.push_back(progress.best->step);
  progress.best.reset();
  progress.validations_since_best = 0;
  progress.trend = {.sound_step = progress.step};
}

std::optional<std::string> change_of_data(const RunProgress& progress, const TaskData& data) {
  if (progress.training_tokens != data.training_size) {
    return fmt::format(
        "the data has changed: it had {} {} to train on and now has {}, so its order changes",
        progress.training_tokens, data.unit, data.training_size);
  }
  if (!is_other_data(progress.data_fingerprint, data.fingerprint)) return std::nullopt;
  return "the data has changed since the checkpoint was written, though not in size";
}

}  // namespace

RunProgress resumed_progress(const EarlierRun& earlier, const Config& config, const TaskData& data,
                             const Logger& log) {
  const auto file = earlier.config_file();
  const auto changes = file ? differences(load_config(*file), config) : std::vector<Difference>{};
  if (!changes.empty()) warn(log, "resuming with other settings: ", describe(changes));
  if (!earlier.checkpoint) {
    inform(log, "the run has no checkpoint, so it starts again");
    return {};
  }
  RunProgress progress = earlier.progress;
  const std::optional<std::string> new_data = change_of_data(progress, data);
  run_collectively(config.ranks, [&] { require_steps_left(config, progress.step, new_data); });
  inform(log, "resuming from ", earlier.checkpoint->folder().string());
  if (progress.ranks != config.ranks.count() && !config.sizes_steps_by_tokens()) {
    warn(log, "the ranks were ", progress.ranks, " and now are ", config.ranks.count(),
         ", so a step takes ", config.sequences_per_step(),
         " sequences; train.grad_accum can make up for that");
  }
  if (new_data) {
    start_best_anew(progress, *new_data, log);
  } else if (const auto key = std::ranges::find_if(changes, changes_the_loss);
             key != changes.end()) {
    start_best_anew(progress, key->key + " has changed", log);
  }
  return progress;
}

}  // namespace hs
