#include "run/reports/compare_report.h"

#include <fmt/format.h>

#include "models/loading/hub.h"
#include "run/reports/html.h"
#include "run/reports/svg_charts.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

std::string describe_run(const Comparison& c) {
  return fmt::format("{} on {} ({}), batches of {} x {}, {}", printable(public_name(c.config_name)),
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
         after.seconds >= 0.5e-6 ? fmt::format("{:.2f}x", before.seconds / after.seconds) : "-"});
  };
  for (const std::string& kind : half.kinds()) add_row(kind, fp32.cost(kind), half.cost(kind));
  add_row("all", fp32.total(), half.total());
  return table;
}

/// The verdict, and why any variant failed.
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

std::string throughput(const Comparison& comparison) {
  std::vector<Bar> bars;
  for (size_t i = 0; i < comparison.rows.size(); ++i) {
    const Measurement& row = comparison.rows[i];
    if (row.failure) continue;
    const double rate = comparison.tokens_per_s(row);
    bars.push_back({row.variant.name, i, rate, fmt::format("{:.0f} tokens/s", rate)});
  }
  return bar_chart(bars);
}

std::string histories(const Comparison& comparison) {
  std::vector<Curve> losses;
  std::vector<Curve> scales;
  for (size_t i = 0; i < comparison.rows.size(); ++i) {
    const Measurement& row = comparison.rows[i];
    Curve loss{row.variant.name, i};
    Curve scale = loss;
    for (const StepMetrics& step : row.history) {
      const auto x = static_cast<double>(loss.points.size() + 1);
      loss.points.push_back({x, step.loss});
      scale.points.push_back({x, step.loss_scale});
    }
    losses.push_back(loss);
    if (is_half(row.variant.amp.dtype())) scales.push_back(scale);
  }
  return section("Training",
                 legend(losses) + side_by_side(line_chart(losses, {"step", "Loss"}) +
                                               line_chart(scales, {"step", "Loss scale"})));
}

}  // namespace

std::string html_report(const Comparison& comparison) {
  std::string content =
      "<p>" + escaped(describe_run(comparison)) + "</p>\n" + html_list(conclusions(comparison)) +
      section("Throughput", throughput(comparison) + html_table(results_table(comparison)));
  if (comparison.analysis) {
    content += section("Where the time goes", html_table(profile_table(*comparison.analysis)));
  }
  if (!comparison.forward_only) content += histories(comparison);
  return html_page("Is AMP faster here?", content);
}

std::string text_report(const Comparison& comparison) {
  std::string text = describe_run(comparison) + "\n\n" + to_text(results_table(comparison)) + '\n';
  if (comparison.analysis) text += to_text(profile_table(*comparison.analysis)) + '\n';
  for (const std::string& sentence : conclusions(comparison)) text += wrapped("- ", sentence);
  return text;
}

}  // namespace hs
