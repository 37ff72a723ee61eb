#include "run/training/open_model.h"

#include <fmt/format.h>

#include "models/loading/hub.h"
#include "models/loading/peft_import.h"
#include "run/config/config.h"
#include "run/folder/run_progress.h"
#include "run/training/best_metric.h"
#include "run/training/download.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

fs::path fetched_base(const fs::path& model, const fs::path& given, const Logger& log) {
  if (!given.empty()) return fetched(given, log);
  const std::optional<std::string> named = peft_base_to_fetch(model);
  if (!named || !names_hub_model(*named)) return {};
  try {
    return fetched(*named, log);
  } catch (const InputError& error) {
    refuse(model.native(), "its base is ", error.what(),
           "; name its folder with --base, or with model.base to train");
  }
}

void warn_of_better_checkpoint(const fs::path& run, const Checkpoint& newest, const Logger& log) {
  if (!newest.has(Checkpoint::kProgress)) return;
  const RunProgress progress = read_progress(newest.file(Checkpoint::kProgress));
  if (!progress.best || !progress.latest || progress.best->step == progress.step) return;
  const BestMetric metric{load_config(newest.file(Checkpoint::kConfig)).best_metric};
  const fs::path best = checkpoint_path(run, progress.best->step);
  if (!metric.is_clearly_better(*progress.best, *progress.latest) || !fs::exists(best)) return;
  warn(log,
       fmt::format(
           "this is the run's newest checkpoint, but its validation {} was {:.4f} at step {}, and "
           "{:.4f} at step {}. For the better one, pass --best or name {}",
           metric.name, metric.of(*progress.latest), progress.latest->step,
           metric.of(*progress.best), progress.best->step, best.string()));
}

}  // namespace

SavedModel open_model(const fs::path& name, const Logger& log, RunCheckpoint which,
                      const fs::path& base) {
  const fs::path folder = fetched(name, log);
  std::error_code absent;
  if (is_hub_id(folder) && folder.has_parent_path() && !fs::exists(folder, absent)) {
    refuse(folder.native(),
           "there is no such folder, and it is not taken for a model of the Hub, since ",
           folder.parent_path().string(), " exists here");
  }
  SavedModel model{folder, log, which, fetched_base(folder, base, log)};
  if (which == RunCheckpoint::newest && model.folder() != folder) {
    warn_of_better_checkpoint(folder, Checkpoint{model.folder()}, log);
  }
  return model;
}

}  // namespace hs
