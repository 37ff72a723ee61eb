#include "run/reports/html_report.h"

#include <fmt/format.h>

#include <cmath>

#include "run/reports/compare_tables.h"
#include "run/reports/svg_charts.h"

namespace hs {
namespace {

constexpr const char* kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Halfstep: is AMP faster here?</title>
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 860px; margin: 2rem auto; padding: 0 1rem; }
h2 { font-size: 1.1rem; margin: 2rem 0 0.6rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: 0.25rem 0.6rem; text-align: right; border-bottom: 1px solid #8884; }
th:first-child, td:first-child { text-align: left; }
text { fill: currentColor; font-size: 13px; }
polyline { fill: none; stroke-width: 2; opacity: 0.85; }
.grid { stroke: #8884; }
</style>
<h1>Is AMP faster here?</h1>
)";

std::string section(const char* title, const std::string& content) {
  return content.empty() ? "" : fmt::format("<h2>{}</h2>\n{}\n", title, content);
}

std::string to_html(const Table& table) {
  std::string rows;
  for (const auto& row : table) {
    rows += "<tr>";
    for (const std::string& cell : row) {
      rows += fmt::format("<{0}>{1}</{0}>", &row == table.data() ? "th" : "td", escaped(cell));
    }
    rows += "</tr>\n";
  }
  return "<table>\n" + rows + "</table>";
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
      loss.values.push_back(step.loss);
      scale.values.push_back(std::log2(step.loss_scale));
    }
    losses.push_back(loss);
    if (is_half(row.variant.amp.dtype())) scales.push_back(scale);
  }
  return section("Loss", line_chart(losses, "training loss")) +
         section("Loss scale", line_chart(scales, "log2 of the scale"));
}

}  // namespace

std::string html_report(const Comparison& comparison) {
  std::string page = kHead + fmt::format("<p>{}</p>\n<ul>\n", escaped(describe_run(comparison)));
  for (const std::string& sentence : conclusions(comparison)) {
    page += "<li>" + escaped(sentence) + "</li>\n";
  }
  page += "</ul>\n" +
          section("Throughput", throughput(comparison) + to_html(results_table(comparison)));
  if (comparison.analysis) {
    page += section("Where the time goes", to_html(profile_table(*comparison.analysis)));
  }
  return page + (comparison.forward_only ? "" : histories(comparison)) + "</html>\n";
}

}  // namespace hs
