#include "run/reports/compare_tables.h"

#include <fmt/format.h>

#include "src/base/utf8.h"

namespace hs {

std::string describe_run(const Comparison& c) {
  return fmt::format("{} on {} ({}), batches of {} x {}, {}", printable(c.config_name),
                     to_string(c.device), c.device_name, c.batch_size, c.seq_len,
                     c.forward_only ? "forward only" : fmt::format("{} training steps", c.steps));
}

Table results_table(const Comparison& comparison) {
  Table table{{"variant", "step ms", "min-max ms", "tokens/s", "speed-up", "peak MiB", "final loss",
               "skipped"}};
  for (const Measurement& row : comparison.rows) {
    if (row.failure) {
      table.push_back({row.variant.name, "failed"});
      continue;
    }
    const auto speedup = comparison.speedup(row);
    table.push_back({row.variant.name, fmt::format("{:.3f}", 1e3 * row.step.median),
                     fmt::format("{:.3f}-{:.3f}", 1e3 * row.step.fastest, 1e3 * row.step.slowest),
                     fmt::format("{:.0f}", comparison.tokens_per_s(row)),
                     speedup ? fmt::format("{:.2f}x", *speedup) : "-",
                     fmt::format("{:.0f}", static_cast<double>(row.peak_memory_bytes) / (1 << 20)),
                     fmt::format("{:.4f}", row.history.back().loss),
                     std::to_string(row.skipped_steps())});
  }
  return table;
}

Table profile_table(const Analysis& analysis) {
  const Profile& fp32 = analysis.fp32.profile;
  const Profile& half = analysis.half.profile;
  Table table{
      {"kernels", "launches", "fp32 ms", analysis.half.variant.name + " ms", "share", "speed-up"}};
  const auto add_row = [&](const std::string& name, const Cost& before, const Cost& after) {
    const double all = half.total().seconds;
    table.push_back(
        {name, std::to_string(after.launches), fmt::format("{:.3f}", 1e3 * before.seconds),
         fmt::format("{:.3f}", 1e3 * after.seconds),
         all > 0 ? fmt::format("{:.0f}%", 100 * after.seconds / all) : "-",
         after.seconds > 0 ? fmt::format("{:.2f}x", before.seconds / after.seconds) : "-"});
  };
  for (const std::string& kind : half.kinds()) add_row(kind, fp32.cost(kind), half.cost(kind));
  add_row("all", fp32.total(), half.total());
  return table;
}

std::vector<std::string> conclusions(const Comparison& comparison) {
  std::vector<std::string> sentences{
      "There is no verdict: it takes fused fp32 and a half variant that finish."};
  if (comparison.analysis) sentences = comparison.analysis->verdict.findings;
  for (const Measurement& row : comparison.rows) {
    if (row.failure) {
      sentences.push_back(fmt::format("{} failed: {}.", row.variant.name, *row.failure));
    }
  }
  return sentences;
}

}  // namespace hs
