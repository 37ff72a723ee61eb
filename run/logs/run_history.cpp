#include "run/logs/run_history.h"

#include <algorithm>
#include <cerrno>
#include <cfloat>
#include <fstream>

#include "run/folder/run_folder.h"
#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/data/data_files.h"
#include "src/formats/json.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

float figure_of(const Json& value) {
  const bool fits = value.is_number() && std::abs(value.get<double>()) <= FLT_MAX;
  return fits ? value.get<float>() : NAN;
}

/// 0 unless the member is a positive number.
double amount_of(const Json& line, const char* key) {
  const float figure = line.contains(key) ? figure_of(line[key]) : 0;
  return figure > 0 ? line[key].get<double>() : 0;
}

std::optional<int64_t> count_of(const Json& line, const char* key) {
  if (!line.contains(key) || !line[key].is_number_unsigned()) return std::nullopt;
  const auto count = line[key].get<uint64_t>();
  return count <= INT32_MAX ? std::optional{static_cast<int64_t>(count)} : std::nullopt;
}

std::string text_of(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

/// Calls `visit(step, line)` for each line that has a step. A file that is not there has none.
template <class Visit>
void read_lines(const fs::path& path, std::vector<std::string>& notes, const Visit& visit) {
  if (!fs::exists(path)) return;
  require(fs::is_regular_file(path), path.native(), "it is not a file");
  std::ifstream stream{path, std::ios::binary};
  require(stream.is_open(), path.native(), std::generic_category().message(errno));
  int64_t unreadable = 0;
  for (std::string text; std::getline(stream, text);) {
    const Json line =
        std::ssize(text) <= limits::kRecordBytes ? Json::parse(text, nullptr, false) : Json{};
    if (const std::optional<int64_t> step = count_of(line, "step")) {
      visit(*step, line);
    } else if (!stream.eof() && !is_blank(text)) {
      ++unreadable;  // but for a last line with no newline, which is still being written
    }
  }
  if (unreadable == 0) return;
  notes.push_back(concatenate("lines of ", path.filename().string(),
                              " that cannot be read are left out (", unreadable, ")"));
}

/// Nothing unless it is a square of counts with a label for each row.
std::optional<RunHistory::Confusion> confusion_of(int64_t step, const Json& json) try {
  RunHistory::Confusion confusion{step};
  json.at("labels").get_to(confusion.labels);
  json.at("counts").get_to(confusion.counts);
  const size_t side = confusion.labels.size();
  const auto is_row = [&](const std::vector<int64_t>& row) {
    return row.size() == side && std::ranges::min(row) >= 0 && std::ranges::max(row) <= INT32_MAX;
  };
  const bool is_square =
      confusion.counts.size() == side && std::ranges::all_of(confusion.counts, is_row);
  return is_square ? std::optional{confusion} : std::nullopt;
} catch (const Json::exception&) {
  return std::nullopt;
}

void add_metrics(RunHistory& history, int64_t step, const Json& line) {
  constexpr std::array kTrainingKeys{"loss", "lr", "grad_norm", "loss_scale"};
  for (const auto& [key, value] : line.items()) {
    if (key == "skipped" && value.is_boolean() && value.get<bool>()) ++history.skipped_steps;
    if (key == "confusion") history.confusion = confusion_of(step, value);
    if (!key.starts_with("val_") && std::ranges::count(kTrainingKeys, key) == 0) continue;
    std::vector<RunHistory::Value>& values = history.figures[key];
    // A run that is resumed while this reads it logs some steps again.
    while (!values.empty() && values.back().step >= step) values.pop_back();
    values.push_back({step, figure_of(value)});
  }
}

std::vector<Sample> samples_of(const Json& line) {
  std::vector<Sample> samples;
  if (!line.contains("samples")) return samples;
  for (const Json& sample : line["samples"]) {
    samples.push_back({text_of(sample, "prompt"), text_of(sample, "text")});
  }
  return samples;
}

/// What a run with no file of times has in its place: what a step usually took. 0 is not known.
struct UsualStep {
  double tokens = 0;
  double seconds = 0;
};

UsualStep usual_step(const fs::path& folder, const std::optional<Config>& config) {
  const Json summary = Json::parse(std::ifstream{folder / RunFolder::kSummaryFile}, nullptr, false);
  UsualStep usual{.seconds = amount_of(summary, "step_ms") / 1e3};
  if (config && std::ranges::count(config->from_program, ProgramPart::data) == 0) {
    usual.tokens = std::max(amount_of(summary, "ranks"), 1.0) *
                   static_cast<double>(config->sequences_per_step() * config->data.seq_len);
  }
  return usual;
}

void read_times(RunHistory& history, const fs::path& folder) {
  std::vector<Timeline::Stretch> tokens;
  std::vector<Timeline::Stretch> seconds;
  int64_t timed_steps = 0;
  read_lines(folder / MetricsLog::kTimesFile, history.notes, [&](int64_t step, const Json& line) {
    const int64_t steps = count_of(line, "steps").value_or(0);
    tokens.push_back({step, steps, amount_of(line, "tokens")});
    seconds.push_back({step, steps, amount_of(line, "seconds")});
    timed_steps += steps;
  });
  const UsualStep usual = seconds.empty() ? usual_step(folder, history.config) : UsualStep{};
  history.tokens = {tokens, usual.tokens};
  history.seconds = {seconds, usual.seconds};
  if (history.values_of("loss").empty()) return;
  if (!history.seconds.is_known()) {
    history.notes.emplace_back("it has stored no times");
  } else if (seconds.empty()) {
    history.notes.emplace_back("its times are estimated from its median step");
  } else if (timed_steps < seconds.back().last_step) {
    history.notes.emplace_back("the times of some steps are estimated from those of the others");
  }
}

void require_run(const fs::path& folder) {
  if (is_run_folder(folder) && !fs::exists(folder / Checkpoint::kManifest)) return;
  if (fs::exists(folder / MetricsLog::kFile)) return;
  require(fs::exists(folder), folder.native(), "there is no such folder");
  require(fs::is_directory(folder), folder.native(), "this is a file; name a run's folder");
  require(!fs::exists(folder / Checkpoint::kManifest), folder.native(),
          "this is one checkpoint; name its run's folder");
  const bool holds_runs =
      std::ranges::any_of(fs::directory_iterator{folder},
                          [](const fs::directory_entry& entry) { return is_run_folder(entry); });
  require(!holds_runs, folder.native(), "this is a folder of runs; name them, as in ",
          (folder / "*").string());
  refuse(folder.native(), "it holds no run: there is no ", MetricsLog::kFile);
}

}  // namespace

Timeline::Timeline(const std::vector<Stretch>& stretches, double otherwise) {
  Stretch all{};
  for (const Stretch& stretch : stretches) {
    all.steps += stretch.steps;
    all.amount += stretch.amount;
  }
  each_step_ = all.steps > 0 ? all.amount / static_cast<double>(all.steps) : otherwise;
  for (const auto& [last_step, steps, amount] : stretches) {
    const int64_t before = last_step - steps;
    if (steps == 0 || before < totals_.rbegin()->first) continue;
    const double total = totals_[before] = at(before);
    totals_[last_step] = total + amount;
  }
}

double Timeline::at(int64_t step) const {
  const auto next = totals_.upper_bound(step);
  const auto& [known_step, total] = *std::prev(next);
  const double each_step =
      next == totals_.end()
          ? each_step_
          : (next->second - total) / static_cast<double>(next->first - known_step);
  return total + each_step * static_cast<double>(step - known_step);
}

RunHistory::RunHistory(const fs::path& folder) {
  require_run(folder);
  const fs::path settings = fs::absolute(folder / Checkpoint::kConfig);
  try {
    config = load_config(settings);
  } catch (const InputError& error) {
    notes.push_back(fs::exists(settings)
                        ? "its settings cannot be read: " +
                              replace_all(error.what(), settings.native(), Checkpoint::kConfig)
                        : concatenate("it has no ", Checkpoint::kConfig));
  }
  read_lines(folder / MetricsLog::kFile, notes,
             [&](int64_t step, const Json& line) { add_metrics(*this, step, line); });
  read_lines(folder / MetricsLog::kSamplesFile, notes,
             [&](int64_t step, const Json& line) { samples[step] = samples_of(line); });
  read_times(*this, folder);
}

const std::vector<RunHistory::Value>& RunHistory::values_of(const std::string& key) const {
  static const std::vector<Value> none;
  const auto found = figures.find(key);
  return found != figures.end() ? found->second : none;
}

}  // namespace hs
