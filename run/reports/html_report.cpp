#include "run/reports/html_report.h"

#include <fmt/format.h>

#include "run/reports/compare_tables.h"
#include "run/reports/html.h"
#include "run/reports/svg_charts.h"

namespace hs {
namespace {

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

}  // namespace hs
