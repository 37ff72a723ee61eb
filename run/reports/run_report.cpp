#include "run/reports/run_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>
#include <set>

#include <span>
#include "models/loading/hub.h"
#include "run/config/config_keys.h"
#include "run/config/config_values.h"
#include "run/logs/run_history.h"
#include "run/reports/html.h"
#include "run/reports/progress_line.h"
#include "run/reports/svg_charts.h"
#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

struct Run {
  int64_t last_step() const {
    const std::vector<RunHistory::Value>& losses = history.values_of("loss");
    return losses.empty() ? 0 : losses.back().step;
  }

  fs::path folder;  // absolute
  RunHistory history;
  std::string name{};
};

using Runs = std::vector<Run>;

fs::path last_parts(const fs::path& path, int count) {
  if (count == 1 || !path.has_relative_path()) return path.has_filename() ? path.filename() : path;
  return last_parts(path.parent_path(), count - 1) / path.filename();
}

/// Each is named by as much of the end of its path as tells it from the others.
Runs read_runs(const std::vector<fs::path>& folders) {
  Runs runs;
  for (const fs::path& given : folders) {
    const fs::path folder = (fs::absolute(given) / "").lexically_normal().parent_path();
    if (std::ranges::count(runs, folder, &Run::folder) == 0) {
      runs.push_back({folder, RunHistory{given}});
    }
  }
  for (Run& run : runs) {
    int parts = 1;
    const auto looks_alike = [&](const Run& other) {
      return last_parts(other.folder, parts) == last_parts(run.folder, parts);
    };
    while (std::ranges::count_if(runs, looks_alike) > 1) ++parts;
    run.name = last_parts(run.folder, parts).relative_path();
  }
  return runs;
}

/// Those of any run, such as val_accuracy, without val_loss.
std::set<std::string> validation_metrics(const Runs& runs) {
  std::set<std::string> keys;
  for (const Run& run : runs) {
    for (const auto& [key, values] : run.history.figures) {
      if (key.starts_with("val_") && key != "val_loss") keys.insert(key);
    }
  }
  return keys;
}

std::string name_of_metric(const std::string& key) { return key.substr(key.find('_') + 1); }

std::string last_value(const Run& run, const std::string& key) {
  const std::vector<RunHistory::Value>& values = run.history.values_of(key);
  if (values.empty()) return "";
  const float value = values.back().value;
  return std::isfinite(value) ? fmt::format("{:#.5g}", value) : "not finite";
}

std::string best_validation(const Run& run) {
  RunHistory::Value best{0, INFINITY};
  for (const RunHistory::Value& validation : run.history.values_of("val_loss")) {
    const bool is_untrained = validation.step == 0 && run.last_step() > 0;
    if (validation.value < best.value && !is_untrained) best = validation;
  }
  return std::isfinite(best.value) ? fmt::format("{:#.5g} at step {}", best.value, best.step) : "";
}

std::vector<std::string> overview_row(const Run& run) {
  const RunHistory& history = run.history;
  const int64_t steps = run.last_step();
  const bool is_unfinished = history.config && steps < history.config->steps;
  const double tokens = history.tokens.at(steps);
  const double seconds = history.seconds.at(steps);
  return {
      run.name,
      is_unfinished ? fmt::format("{} of {}", steps, history.config->steps) : std::to_string(steps),
      std::to_string(history.skipped_steps),
      tokens > 0 ? fmt::format("{:.0f}", tokens) : "",
      seconds > 0 ? clock_time(seconds) : "",
      tokens > 0 && seconds > 0 ? fmt::format("{:.0f}", tokens / seconds) : "",
      last_value(run, "loss"),
      last_value(run, "val_loss"),
      best_validation(run)};
}

Table overview(const Runs& runs) {
  const std::set<std::string> metrics = validation_metrics(runs);
  Table table{
      {"run", "steps", "skipped", "tokens", "time", "tokens/s", "loss", "validation", "best"}};
  for (const std::string& key : metrics) table[0].push_back(name_of_metric(key));
  for (const Run& run : runs) {
    table.push_back(overview_row(run));
    for (const std::string& key : metrics) table.back().push_back(last_value(run, key));
  }
  return table;
}

/// A text is shown without YAML's quotes. Only a path that is not plain text has a tag.
std::string shown(const YAML::Node& value) {
  if (value.IsNull()) return "null";
  if (!value.IsScalar()) return YAML::Dump(value);
  return value.Tag().empty() ? value.Scalar() : config::path().read(value).value_or("").string();
}

/// A page is shared, so it gives a path only its own name, and a number where two have the same.
void hide_paths(std::span<std::string> values) {
  std::map<std::string, std::vector<std::string>> paths_named;
  for (std::string& value : values) {
    if (!value.starts_with('/')) continue;
    const std::string name = public_name(value);
    std::vector<std::string>& paths = paths_named[name];
    const auto index = std::ranges::find(paths, value) - paths.begin();
    if (index == std::ssize(paths)) paths.push_back(value);
    value = printable(index == 0 ? name : concatenate(name, " (", index + 1, ')'));
  }
}

/// A row for each key in which the runs' configs differ.
Table differing_settings(const Runs& runs) {
  Table table{{"key"}};
  for (const Run& run : runs) {
    if (!run.history.config) continue;
    table[0].push_back(run.name);
    Config config = *run.history.config;
    config.stored_in.reset();
    config.chosen.clear();
    const std::vector<config::Key> keys = config::keys_of(config);
    table.resize(keys.size() + 1);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (table[i + 1].empty()) table[i + 1].push_back(keys[i].name);
      table[i + 1].push_back(shown(keys[i].write()));
    }
  }
  const auto is_shared = [](const std::vector<std::string>& row) {
    return std::ranges::count(row.begin() + 1, row.end(), row[1]) == std::ssize(row) - 1;
  };
  table.erase(std::remove_if(table.begin() + 1, table.end(), is_shared), table.end());
  for (std::vector<std::string>& row : table) hide_paths(row);
  return table;
}

std::vector<std::string> notes_on(const Runs& runs, const Table& settings) {
  constexpr std::array kChangeTheLoss{"task",          "model.vocab_size", "data.path",
                                      "data.val_path", "data.tokenizer",   "data.train_on"};
  std::vector<std::string> keys;
  for (const std::vector<std::string>& row : settings) {
    if (std::ranges::count(kChangeTheLoss, row[0]) > 0) keys.push_back(row[0]);
  }
  std::vector<std::string> notes;
  if (!keys.empty()) {
    notes.push_back("The runs differ in " + listed(keys) +
                    ", so their losses may not be comparable.");
  }
  for (const Run& run : runs) {
    for (const std::string& note : run.history.notes) notes.push_back(run.name + ": " + note + '.');
  }
  return notes;
}

/// What a chart's x is: the step, or a run's timeline in some unit.
struct Measure {
  const char* title = "step";
  Timeline RunHistory::* timeline = nullptr;
  double unit = 1;
};

Measure time_measure(const Runs& runs) {
  double longest = 0;
  for (const Run& run : runs) longest = std::max(longest, run.history.seconds.at(run.last_step()));
  if (longest > 3 * 3600) return {"hours", &RunHistory::seconds, 3600};
  if (longest > 5 * 60) return {"minutes", &RunHistory::seconds, 60};
  return {"seconds", &RunHistory::seconds};
}

std::vector<Curve> curves_of(const Runs& runs, const std::string& key, const Measure& by = {}) {
  std::vector<Curve> curves;
  for (const Run& run : runs) {
    const size_t color = curves.size() + 1;  // the first is grey
    Curve& curve = curves.emplace_back(Curve{run.name, color});
    const Timeline* timeline = by.timeline ? &(run.history.*by.timeline) : nullptr;
    if (timeline && !timeline->is_known()) continue;
    for (const auto& [step, value] : run.history.values_of(key)) {
      curve.points.push_back(
          {timeline ? timeline->at(step) / by.unit : static_cast<double>(step), value});
    }
  }
  return curves;
}

/// Nothing if a table says as much: where no curve has two points, or all values are the same.
std::string telling_chart(const std::vector<Curve>& curves, const Axes& axes) {
  std::set<double> values;
  bool has_line = false;
  for (const Curve& curve : curves) {
    has_line |= curve.points.size() > 1;
    for (const Point& point : curve.points) {
      if (!std::isfinite(point.y)) return line_chart(curves, axes);
      if (values.size() < 2) values.insert(point.y);
    }
  }
  return has_line && values.size() > 1 ? line_chart(curves, axes) : "";
}

/// They are dashed, and a lone run's has a colour of its own.
std::vector<Curve> validation_curves(const Runs& runs, const std::string& key,
                                     const Measure& by = {}) {
  std::vector<Curve> curves = curves_of(runs, key, by);
  for (Curve& curve : curves) {
    curve.name = runs.size() == 1 ? "validation" : curve.name + ", validation";
    curve.color += runs.size() == 1 ? 1 : 0;
    curve.is_dashed = true;
  }
  std::erase_if(curves, [](const Curve& curve) { return curve.points.empty(); });
  return curves;
}

std::vector<Curve> loss_curves(const Runs& runs, const Measure& by = {}) {
  std::vector<Curve> curves = curves_of(runs, "loss", by);
  if (runs.size() == 1) curves.front().name = "training";
  std::ranges::move(validation_curves(runs, "val_loss", by), std::back_inserter(curves));
  return curves;
}

/// By tokens and by time only where that moves one run against another.
std::string loss_charts(const Runs& runs) {
  const auto tokens_of_step = [](const Run& run) {
    return run.history.tokens.at(run.last_step()) /
           static_cast<double>(std::max<int64_t>(run.last_step(), 1));
  };
  const auto [least, most] = std::ranges::minmax(runs | std::views::transform(tokens_of_step));
  std::vector<Measure> measures{{}};
  if (most > 1.05 * least) measures.push_back({"tokens", &RunHistory::tokens});
  if (runs.size() > 1) measures.push_back(time_measure(runs));
  std::string charts;
  for (const Measure& by : measures)
    charts += telling_chart(loss_curves(runs, by), {by.title, "Loss"});
  return charts;
}

std::string all_charts(const Runs& runs) {
  std::string results = loss_charts(runs);
  for (const std::string& key : validation_metrics(runs))
    results +=
        telling_chart(validation_curves(runs, key), {"step", "Validation " + name_of_metric(key)});
  const std::string optimizer =
      telling_chart(curves_of(runs, "lr"), {"step", "Learning rate", true}) +
      telling_chart(curves_of(runs, "grad_norm"), {"step", "Gradient norm"}) +
      telling_chart(curves_of(runs, "loss_scale"), {"step", "Loss scale"});
  if (results.empty() && optimizer.empty()) return "";
  const std::string all =
      section("Learning", side_by_side(results)) + section("Optimizer", side_by_side(optimizer));
  const auto note_if = [&](const char* mark, const char* note) {
    return all.find(mark) != std::string::npos ? concatenate("<p>", note, "</p>") : "";
  };
  // The legend stays in view for as long as the element around it does.
  return "<div>" + legend(loss_curves(runs)) + all +
         note_if("<polygon",
                 "Where steps share a pixel, the line is their mean and the band their range.") +
         note_if(R"(class="fault")", "A cross marks a value that is not finite.") + "</div>\n";
}

/// A cell is the darker, the larger its share of its row.
std::string confusion_matrix(const Run& run) {
  if (!run.history.confusion) return "";
  const auto& [step, labels, counts] = *run.history.confusion;
  std::string rows = "<tr><th>label \\ predicted</th>";
  for (const std::string& label : labels) rows += "<th>" + escaped(shortened(label)) + "</th>";
  for (size_t row = 0; row < labels.size(); ++row) {
    rows += "</tr>\n<tr><th>" + escaped(shortened(labels[row])) + "</th>";
    const double records = std::accumulate(counts[row].begin(), counts[row].end(), 0.0);
    for (size_t column = 0; column < labels.size(); ++column) {
      const int64_t count = counts[row][column];
      rows += count == 0
                  ? "<td></td>"
                  : fmt::format(R"html(<td style="background: rgb({} / {:.2f})">{}</td>)html",
                                row == column ? "0 114 178" : "213 94 0",
                                0.1 + (0.5 * static_cast<double>(count) / records), count);
    }
  }
  return fmt::format(
      "<h3>{}, validation at step {}</h3>\n<div class=\"table\"><table class=\"confusion{}\">\n"
      "{}</tr></table></div>\n",
      escaped(run.name), step, labels.size() > 8 ? " many" : "", rows);
}

/// Runs of release 2 also stored answers to their validation records, which are not for sharing.
bool is_named_by_user(const Run& run, const std::string& prompt) {
  return run.history.config && std::ranges::count(run.history.config->sample_prompts, prompt) > 0;
}

/// The latest, and folded away, some from all through the run.
std::string samples_of(const Run& run) {
  constexpr size_t kMostEarlierSteps = 20;
  const auto& all = run.history.samples;
  if (all.empty()) return "";
  Table latest{{"step", "prompt", "sample"}};
  Table earlier = latest;
  const size_t stride = (all.size() - 1) / (kMostEarlierSteps + 1) + 1;
  size_t age = 0;
  for (const auto& [step, samples] : std::views::reverse(all)) {
    Table& table = age == 0 ? latest : earlier;
    if (age++ % stride != 0) continue;
    for (const auto& [prompt, text] : samples) {
      if (is_named_by_user(run, prompt)) table.push_back({std::to_string(step), prompt, text});
    }
  }
  if (latest.size() == 1 && earlier.size() == 1) return "";
  std::string html = "<h3>" + escaped(run.name) + "</h3>\n" + html_table(latest, Cells::text);
  if (earlier.size() == 1) return html;
  return html + "<details><summary>Earlier samples</summary>\n" + html_table(earlier, Cells::text) +
         "</details>\n";
}

}  // namespace

std::string run_report(const std::vector<fs::path>& folders, const Logger& log) {
  const Runs runs = read_runs(folders);
  const Table settings = differing_settings(runs);
  const std::vector<std::string> notes = notes_on(runs, settings);
  for (const std::string& note : notes) warn(log, note);
  std::string samples;
  std::string matrices;
  for (const Run& run : runs) {
    samples += samples_of(run);
    matrices += confusion_matrix(run);
  }
  return html_page(runs.size() == 1 ? runs[0].name : fmt::format("{} runs", runs.size()),
                   html_table(overview(runs)) + html_list(notes) +
                       section("Settings that differ",
                               settings.size() > 1 ? html_table(settings, Cells::text) : "") +
                       all_charts(runs) + section("Confusion matrix", matrices) +
                       section("Samples", samples));
}

}  // namespace hs
