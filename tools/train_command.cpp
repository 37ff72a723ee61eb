#include <iostream>

#include "tools/commands.h"
#include "tools/common.h"
#include "tools/signals.h"

namespace hs {
namespace {

void print(const RunResult& result) {
  const Summary& s = result.summary;
  const auto row = [](const char* name, const std::string& value) {
    std::cout << fmt::format("{:<17}{}\n", name, value);
  };
  row("steps", fmt::format("{} ({} skipped)", s.steps, s.skipped_steps));
  if (s.final_loss) row("final loss", fmt::format("{:.4f}", *s.final_loss));
  if (s.val_loss) row("validation loss", fmt::format("{:.4f}", *s.val_loss));
  if (s.step_ms && s.tokens_per_s) {
    row("step time", fmt::format("{:.3f} ms ({:.0f} tokens/s)", *s.step_ms, *s.tokens_per_s));
  }
  row("peak memory",
      fmt::format("{:.1f} MiB", static_cast<double>(s.memory.peak_bytes) / (1 << 20)));
  row("folder", result.folder.string());
}

}  // namespace

int train_command(const ConfigArguments& arguments, Console& console) {
  const Config config = load_config(arguments.name, arguments.overrides);
  catch_stop_signals();
  print(run_training(config, build_transformer, console));
  return caught_signal() == 0 ? 0 : 128 + caught_signal();
}

}  // namespace hs
