#include "run/training/new_decay.h"

#include "src/base/require.h"

namespace hs {
namespace {

void go_back_before_decay(EarlierRun& earlier, int64_t start, const Logger& log) {
  const int64_t newest = earlier.progress.step;
  if (earlier.go_back_to(start)) {
    inform(log, "the run is made longer, so it goes back to step ", start,
           ", before its decay. The later checkpoints, such as step-", newest,
           ", stay in their folder as decayed-step-N");
  } else {
    warn(log, checkpoint_path(earlier.folder, start).string(),
         ", from before the decay, is gone or damaged. So the run goes on from step ", newest,
         ", and its rate jumps back up");
  }
}

}  // namespace

void follow_new_decay(EarlierRun& earlier, const Schedule& schedule, const Logger& log) {
  if (!earlier.checkpoint || schedule.kind != Schedule::Kind::wsd) {
    earlier.progress.decay_start.reset();
    return;
  }
  const Schedule before =
      load_config(earlier.checkpoint->file(Checkpoint::kConfig)).optimizer.schedule;
  const int64_t start = schedule.decay_start();
  const int64_t steps = schedule.total_steps;
  if (before.kind == schedule.kind && before.decay_start() == start &&
      before.total_steps == steps) {
    return;
  }

  RunProgress& progress = earlier.progress;
  if (progress.decay_start && steps > before.total_steps) {
    go_back_before_decay(earlier, *progress.decay_start, log);
  } else if (progress.decay_start && progress.step < steps) {
    warn(log, "the decay has begun, so the rate jumps to that of the new schedule");
  }
  if (progress.step <= start) {
    progress.decay_start.reset();
  } else if (!progress.decay_start && progress.step < steps) {
    warn(log, "the decay would have begun after step ", start, ", but the run is at step ",
         progress.step,
         ", so the rate drops at once; with schedule.decay_steps=", steps - progress.step,
         " it falls from here");
  }
}

}  // namespace hs
