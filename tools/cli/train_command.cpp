#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <csignal>
#include <cstring>
#include <iostream>

#include "halfstep/error.h"
#include "halfstep/run.h"
#include "run/training/validation_text.h"
#include "src/base/utf8.h"
#include "src/distributed/agreement.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace hs {
namespace {

std::string in_mebibytes(int64_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

std::string signal_name(int signal) {
  return signal == SIGINT ? "SIGINT (Ctrl-C)" : signal == SIGHUP ? "SIGHUP" : "SIGTERM";
}

/// As one word of a shell's command.
std::string shell_word(const std::string& path) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::strchr("/._-", c);
  };
  if (std::ranges::all_of(path, is_plain)) return path;
  return "'" + replace_all(path, "'", "'\\''") + "'";
}

/// `planned_steps` is 0 if no step was taken.
void print(const RunResult& r, int64_t planned_steps) {
  const bool interrupted = r.signal != 0;
  const std::string of_planned =
      interrupted && planned_steps > 0 ? fmt::format(" of {}", planned_steps) : "";
  print_row("steps", fmt::format("{}{} ({} skipped)", r.steps, of_planned, r.skipped_steps));
  if (r.loss) print_row(interrupted ? "last loss" : "final loss", fmt::format("{:.4f}", *r.loss));
  if (r.latest) {
    const std::string when =
        r.latest->step == r.steps ? "" : fmt::format(" at step {}", r.latest->step);
    print_row("validation loss", figures_of(*r.latest) + when);
  }
  if (r.best && r.best->step != r.steps) {
    print_row("best", fmt::format("{} at step {} ({})", figures_of(*r.best), r.best->step,
                                  r.best_checkpoint.value_or("not saved").string()));
  }
  if (r.step_ms && r.tokens_per_s) {
    print_row("step time", fmt::format("{:.3f} ms ({:.0f} tokens/s)", *r.step_ms, *r.tokens_per_s));
  }
  print_row("peak memory", in_mebibytes(r.memory.peak_bytes));
  print_row("folder", r.folder.string());
  if (!interrupted) return;
  print_row("interrupted", "by " + signal_name(r.signal));
  print_row("to go on", "halfstep train --resume " + shell_word(r.folder));
}

void print(const DryRunResult& r, bool json) {
  if (json) {
    std::cout << to_document({{"device", to_string(r.device)},
                              {"precision", name_of(r.amp.precision())},
                              {"parameters", r.parameters},
                              {"tokens_per_step", r.tokens_per_step},
                              {"flops_per_step", r.flops_per_step},
                              {"peak_memory_bytes", r.memory.peak_bytes},
                              {"reserved_memory_bytes", r.memory.reserved_bytes},
                              {"free_memory_bytes", r.free_bytes},
                              {"checkpoint_copy_bytes", r.checkpoint_copy_bytes}});
    return;
  }
  print_row("device", fmt::format("{} ({}), {}", to_string(r.device), r.device_name,
                                  name_of(r.amp.precision())));
  print_row("parameters", std::to_string(r.parameters));
  print_row("tokens a step", std::to_string(r.tokens_per_step));
  print_row("FLOPs a step", fmt::format("{:.4g}", r.flops_per_step));
  print_row("peak memory", in_mebibytes(r.memory.peak_bytes));
  print_row("reserved memory", in_mebibytes(r.memory.reserved_bytes));
  print_row("free memory", in_mebibytes(r.free_bytes));
  print_row("checkpoint copy", r.checkpoint_copy_bytes > 0
                                   ? in_mebibytes(r.checkpoint_copy_bytes) + " of host memory"
                                   : "none: no checkpoint is written in the background");
}

std::vector<std::string> all_overrides(const ConfigArguments& config,
                                       const TrainArguments& arguments) {
  std::vector<std::string> all = config.overrides;
  all.insert(all.end(), arguments.overrides.begin(), arguments.overrides.end());
  for (const auto& [ours, theirs] : arguments.fields)
    all.push_back(fmt::format("data.fields.{}={}", ours, theirs));
  return all;
}

}  // namespace

int train_command(const ConfigArguments& config, const TrainArguments& arguments,
                  const Ranks& ranks, Console& console) {
  run_collectively(ranks, [&] {
    if (config.name.empty() && arguments.resume.empty())
      throw InputError{"train needs a config, such as lora.yaml, or --resume"};
  });
  int64_t planned_steps = 0;
  const RunOptions options{.config = config.name,
                           .overrides = all_overrides(config, arguments),
                           .resume = arguments.resume,
                           .log = console.logger(),
                           .on_step =
                               [&](const TrainProgress& progress) {
                                 planned_steps = progress.total_steps;
                                 console.progress(progress);
                               },
                           .ranks = ranks};
  if (arguments.dry_run) {
    const DryRunResult result = dry_run(options);
    if (ranks.rank() == 0) print(result, arguments.json);
    return 0;
  }

  std::signal(SIGPIPE, SIG_IGN);  // a closed pipe is an error to report, not a silent death
  const RunResult result = train(options);
  if (ranks.rank() == 0) print(result, planned_steps);
  // Before any rank exits, at which a launcher may end the rest.
  run_collectively(ranks, [] { std::cout.flush(); });
  return result.signal == 0 ? 0 : 128 + result.signal;
}

}  // namespace hs
