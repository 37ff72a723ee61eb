#include <algorithm>
#include <iostream>

#include "halfstep/error.h"
#include "src/runtime/rank_group.h"
#include "src/train/rehearse.h"
#include "tools/commands.h"
#include "tools/common.h"
#include "tools/job.h"
#include "tools/signals.h"

namespace hs {
namespace {

std::string in_mebibytes(int64_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

void print(const RunResult& result) {
  const Summary& s = result.summary;
  const RunProgress& progress = s.progress;
  print_row("steps", fmt::format("{} ({} skipped)", progress.step, progress.skipped_steps));
  if (progress.loss) print_row("final loss", fmt::format("{:.4f}", *progress.loss));
  if (progress.latest) print_row("validation loss", fmt::format("{:.4f}", progress.latest->loss));
  if (progress.best && progress.best->step != progress.step) {
    const std::filesystem::path best = checkpoint_path(result.folder, progress.best->step);
    print_row("best",
              fmt::format("{:.4f} at step {} ({})", progress.best->loss, progress.best->step,
                          std::filesystem::exists(best) ? best.string() : "not saved"));
  }
  if (s.step_ms && s.tokens_per_s) {
    print_row("step time", fmt::format("{:.3f} ms ({:.0f} tokens/s)", *s.step_ms, *s.tokens_per_s));
  }
  print_row("peak memory", in_mebibytes(s.memory.peak_bytes));
  print_row("folder", result.folder.string());
}

void dry_run(const Job& job, bool json, Console& console) {
  const Rehearsal r = rehearse(job, console.logger());
  if (r.memory.reserved_bytes > r.free_bytes) {
    console.log(LogLevel::warning, advice_on_memory(job.config, r));
  }
  if (json) {
    std::cout << to_document({{"device", to_string(r.device)},
                              {"precision", name_of(r.amp.precision())},
                              {"parameters", r.parameters},
                              {"tokens_per_step", job.config.tokens_per_step()},
                              {"flops_per_step", r.flops_per_step},
                              {"peak_memory_bytes", r.memory.peak_bytes},
                              {"reserved_memory_bytes", r.memory.reserved_bytes},
                              {"free_memory_bytes", r.free_bytes}});
    return;
  }
  print_row("device", fmt::format("{} ({}), {}", to_string(r.device), r.device_name,
                                  name_of(r.amp.precision())));
  print_row("parameters", std::to_string(r.parameters));
  print_row("tokens a step", std::to_string(job.config.tokens_per_step()));
  print_row("FLOPs a step", fmt::format("{:.4g}", r.flops_per_step));
  print_row("peak memory", in_mebibytes(r.memory.peak_bytes));
  print_row("reserved memory", in_mebibytes(r.memory.reserved_bytes));
  print_row("free memory", in_mebibytes(r.free_bytes));
}

Config config_of(const ConfigArguments& arguments, const std::optional<EarlierRun>& earlier) {
  if (!arguments.name.empty()) return load_config(arguments.name, arguments.overrides);
  if (!earlier) throw InputError{"train needs --config or --resume"};
  if (const auto file = earlier->config_file()) return load_config(*file, arguments.overrides);
  throw InputError{"--resume: " + earlier->folder.string() + " holds no run"};
}

Job job_of(const ConfigArguments& arguments, const std::optional<EarlierRun>& earlier,
           const Ranks& ranks, Holding holding, const Logger& log) {
  Config config = config_of(arguments, earlier);
  config.ranks = ranks;
  std::error_code absent;
  if (earlier && config.out_dir &&
      !std::filesystem::equivalent(*config.out_dir, earlier->folder, absent)) {
    config.reject("train.out_dir",
                  "is not the folder that is resumed; to branch off, resume a copy of it");
  }
  return make_job(config, holding, log, earlier ? earlier->checkpoint : std::nullopt);
}

}  // namespace

int train_command(const ConfigArguments& config, const TrainArguments& arguments,
                  const Ranks& ranks, Console& console) {
  std::optional<EarlierRun> earlier;
  Job job;
  together(ranks, [&] {
    if (!arguments.resume.empty()) earlier.emplace(arguments.resume, ranks, console.logger());
    job = job_of(config, earlier, ranks,
                 arguments.dry_run ? Holding::nothing : Holding::training_state, console.logger());
  });
  require_same(ranks, earlier ? earlier->progress.step : 0, "the step to resume from");
  require_same(ranks, job.config.steps, "train.steps");
  require_same(ranks, job.corpus.training.size(), "the number of tokens to train on");
  require_same(ranks, job.corpus.validation.size(), "the number of tokens to validate on");
  if (arguments.dry_run) {
    if (ranks.rank() == 0) dry_run(job, arguments.json, console);
    return 0;
  }
  catch_stop_signals();
  const RunResult result = run_training(job, earlier, console);
  if (ranks.rank() == 0) print(result);
  std::cout.flush();  // before any rank exits, at which a launcher may end the rest
  const int64_t signal = std::ranges::max(gather(ranks, caught_signal()));
  return signal == 0 ? 0 : 128 + static_cast<int>(signal);
}

}  // namespace hs
