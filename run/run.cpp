#include "halfstep/run.h"

#include <algorithm>

#include "halfstep/error.h"
#include "kernels/cpu/processor.h"
#include "run/config/doubts.h"
#include "run/config/stored_config.h"
#include "run/data/run_files.h"
#include "run/training/devices.h"
#include "run/training/job.h"
#include "run/training/memory_plan.h"
#include "run/training/new_decay.h"
#include "run/training/stop_signals.h"
#include "src/distributed/agreement.h"

namespace hs {
namespace {

/// With its ranks settled. Only the first has a log.
RunOptions settled(RunOptions options) {
  if (!options.ranks) options.ranks = Ranks::from_launcher();
  if (options.ranks->rank() > 0) options.log = nullptr;
  return options;
}

Config config_of(const RunOptions& options, const std::optional<EarlierRun>& earlier) {
  const std::optional<std::filesystem::path> stored =
      earlier ? earlier->config_file() : std::nullopt;
  if (options.config.empty() && !earlier)
    throw InputError{"a run needs a config, or one to resume"};
  if (options.config.empty() && !stored) {
    throw input_error("cannot resume: ", earlier->folder.string(), " holds no run");
  }
  Config config = load_config(
      options.config.empty() ? stored.value_or("").string() : options.config, options.overrides);
  config.ranks = options.ranks.value_or(Ranks{});
  if (stored) {
    const Config before = load_config(*stored);
    require_same_program(before, options);
    if (!config.data.format && !options.config.empty()) config.data.format = before.data.format;
    keep_choices(config, before);
    // A run that is made longer must not warm up again.
    config.keeps_warmup = config.warmup_fraction > 0 &&
                          config.warmup_fraction == before.warmup_fraction &&
                          before.optimizer.schedule.warmup_steps > 0;
    if (config.keeps_warmup)
      config.optimizer.schedule.warmup_steps = before.optimizer.schedule.warmup_steps;
    if (options.task) config.task = options.task->name;
    if (!config.task) config.task = before.task;
    if (config.task && before.task && config.task != before.task) {
      config.reject("task", "is ", *config.task, ", but the run that is resumed has ",
                    *before.task);
    }
  }
  note_place(config, earlier ? earlier->folder : config.out_dir.value_or("runs/new"));

  std::error_code absent;
  if (earlier && config.out_dir &&
      !std::filesystem::equivalent(*config.out_dir, earlier->folder, absent)) {
    config.reject("train.out_dir",
                  "is not the folder that is resumed; to branch off, resume a copy of it");
  }
  return config;
}

/// With `train.epochs`, a wsd schedule's length is known only once the data has been read.
Schedule schedule_of(const Config& config, const EarlierRun& earlier, RunOptions options) {
  const Schedule& schedule = config.optimizer.schedule;
  if (!config.epochs || schedule.kind != Schedule::Kind::wsd) return schedule;
  options.log = nullptr;
  return make_job(config, Resident::nothing, options, earlier.checkpoint).config.optimizer.schedule;
}

/// Whether `auto` is bf16 on this rank's processor. A run that began in fp32 there goes on in it.
/// A program's own model or task stays in fp32 too, since its ops may read no other type on a CPU.
bool gains_from_cpu_bf16(const Config& config, const std::optional<EarlierRun>& earlier,
                         const RunOptions& options) {
  if (config.precision || config.opt_level == OptLevel::O0 || options.model || options.task)
    return false;
  if (!kernels::cpu::multiplies_bf16() || chosen_device(config, nullptr).is_cuda()) return false;
  const std::optional<std::filesystem::path> stored =
      earlier ? earlier->config_file() : std::nullopt;
  return !stored || load_config(*stored).precision.value_or(Precision::fp32) != Precision::fp32;
}

struct PreparedRun {
  std::optional<EarlierRun> earlier;
  Job job;
};

PreparedRun prepare(const RunOptions& options, Resident resident) {
  const Ranks ranks = options.ranks.value_or(Ranks{});
  PreparedRun run;
  bool takes_bf16 = false;
  run_collectively(ranks, [&] {
    if (!options.resume.empty()) run.earlier.emplace(options.resume, ranks, options.log);
    const Config config = config_of(options, run.earlier);
    if (run.earlier) {
      follow_new_decay(*run.earlier, schedule_of(config, *run.earlier, options), options.log);
    }
    run.job =
        make_job(config, resident, options, run.earlier ? run.earlier->checkpoint : std::nullopt);
    for (const std::string& doubt : doubts_about(run.job.config)) warn(options.log, doubt);
    takes_bf16 = gains_from_cpu_bf16(config, run.earlier, options);
  });
  if (!on_any_rank(ranks, !takes_bf16)) run.job.config.precision = Precision::bf16;
  const TaskData& data = run.job.data;
  require_same(ranks, run.earlier ? run.earlier->progress.step : 0, "the step to resume from");
  require_same(ranks, run.job.config.steps, "train.steps");
  require_same(ranks, data.training_size, "the number of " + data.unit + " to train on");
  require_same(ranks, data.validation_size, "the number of " + data.unit + " to validate on");
  if (on_any_rank(ranks, is_other_data(broadcast(ranks, 0, data.fingerprint), data.fingerprint))) {
    run_collectively(ranks, [] {
      throw InputError{"the ranks read different data; give every machine the same files"};
    });
  }
  return run;
}

RunResult train_or_advise(PreparedRun& run, const RunOptions& options) {
  const Ranks& ranks = run.job.config.ranks;
  run_collectively(ranks, [&] {
    const std::optional<DryRunResult> plan = plan_memory(run.job, options.log);
    if (plan && plan->memory.reserved_bytes > plan->free_bytes) {
      throw OutOfMemory{"out of memory. " + advice_on_memory(run.job, *plan)};
    }
  });
  if (run.job.config.chooses(Choice::batch_size))  // the ranks may have other amounts of memory
    run.job.split_steps(std::ranges::min(all_gather(ranks, run.job.config.data.batch_size)));
  log_choices(run.job, options.log);
  if (run.job.score_references) {
    run_collectively(ranks, [&] {  // first, since the scores may take hours
      if (!run.earlier && ranks.rank() == 0) require_unused_folder(run.job.config);
    });
    run.job.score_references(run.job.config, options.log);
  }
  try {
    return run_training(run.job, run.earlier, options);
  } catch (const OutOfMemory& error) {
    std::string message = error.what();
    try {
      message += ". " + advice_on_memory(run.job, dry_run(run.job, nullptr));
    } catch (const Error& too_large_to_plan) {
      inform(options.log, "a dry run fails too: ", too_large_to_plan.what());
    }
    throw OutOfMemory{message};
  }
}

}  // namespace

RunResult train(const RunOptions& options) {
  RunOptions own = settled(options);
  PreparedRun run = prepare(own, Resident::weights);

  std::optional<StopSignals> signals;
  if (options.stop_on_signals) signals.emplace();
  const auto caught = [&] { return signals ? StopSignals::caught() : 0; };
  own.should_stop = [&](int64_t steps) {
    return caught() != 0 || (options.should_stop && options.should_stop(steps));
  };

  RunResult result = train_or_advise(run, own);
  result.signal = static_cast<int>(std::ranges::max(all_gather(run.job.config.ranks, caught())));
  return result;
}

DryRunResult dry_run(const RunOptions& options) {
  const RunOptions own = settled(options);
  PreparedRun run = prepare(own, Resident::nothing);
  plan_memory(run.job, own.log);
  log_choices(run.job, own.log);
  DryRunResult result = dry_run(run.job, own.log);
  if (result.memory.reserved_bytes > result.free_bytes) {
    warn(own.log, advice_on_memory(run.job, result));
  }
  return result;
}

}  // namespace hs
