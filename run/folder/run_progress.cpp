#include "run/folder/run_progress.h"

#include <cmath>

#include "src/base/files.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs {
namespace {

Json validation_json(const std::optional<Validation>& validation) {
  if (!validation) return nullptr;
  Json json{{"step", validation->step}, {"loss", number(validation->loss)}};
  for (const auto& [name, value] : validation->metrics) json["metrics"][name] = number(value);
  return json;
}

int64_t count_from(const JsonInput& json) { return json.integer(0, INT64_MAX); }

float figure_from(const JsonInput& json) { return json ? json.number() : NAN; }

std::optional<Validation> validation_from(const JsonInput& json) {
  if (!json) return std::nullopt;
  Validation validation{count_from(json["step"]), figure_from(json["loss"])};
  if (!json["metrics"]) return validation;
  for (const auto& [name, value] : json["metrics"].members())
    validation.metrics[name] = figure_from(value);
  return validation;
}

/// Release 1 could store a NaN as the best, which nothing would ever beat.
std::optional<Validation> best_from(const JsonInput& json) {
  return json["loss"] ? validation_from(json) : std::nullopt;
}

Json trend_json(const LossTrend& trend) {
  return {{"sound_step", trend.sound_step}, {"has_blown_up", trend.has_blown_up},
          {"count", trend.count},           {"first", number(trend.first)},
          {"last", number(trend.last)},     {"smoothed", number(trend.smoothed)},
          {"lowest", number(trend.lowest)}, {"noise", number(trend.noise)}};
}

LossTrend trend_from(const JsonInput& json, int64_t step) {
  if (!json) return {.sound_step = step};
  return {.sound_step = count_from(json["sound_step"]),
          .has_blown_up = json["has_blown_up"].flag(),
          .count = json["count"].integer(0, INT64_MAX / 2),
          .first = figure_from(json["first"]),
          .last = figure_from(json["last"]),
          .smoothed = figure_from(json["smoothed"]),
          .lowest = figure_from(json["lowest"]),
          .noise = figure_from(json["noise"])};
}

}  // namespace

void write_progress(const std::filesystem::path& path, const RunProgress& progress) {
  write_whole_file(path, to_document({{"step", progress.step},
                                      {"skipped_steps", progress.skipped_steps},
                                      {"data_position", progress.data_position},
                                      {"training_tokens", progress.training_tokens},
                                      {"ranks", progress.ranks},
                                      {"loss", number(progress.loss)},
                                      {"latest_validation", validation_json(progress.latest)},
                                      {"best_validation", validation_json(progress.best)},
                                      {"data_fingerprint", progress.data_fingerprint},
                                      {"loss_trend", trend_json(progress.trend)},
                                      {"decay_start", or_null(progress.decay_start)}}));
}

RunProgress read_progress(const std::filesystem::path& path) {
  const JsonInput json = JsonInput::read(path);
  return {.step = count_from(json["step"]),
          .skipped_steps = count_from(json["skipped_steps"]),
          .data_position = count_from(json["data_position"]),
          .training_tokens = count_from(json["training_tokens"]),
          .ranks = json["ranks"] ? json["ranks"].integer(1) : 1,
          .loss = json["loss"] ? std::optional{json["loss"].number()} : std::nullopt,
          .latest = validation_from(json["latest_validation"]),
          .best = best_from(json["best_validation"]),
          .data_fingerprint = json["data_fingerprint"] ? json["data_fingerprint"].text() : "",
          .trend = trend_from(json["loss_trend"], count_from(json["step"])),
          .decay_start =
              json["decay_start"] ? std::optional{count_from(json["decay_start"])} : std::nullopt};
}

std::string stored_fingerprint(const Checkpoint& checkpoint) {
  return read_progress(checkpoint.file(Checkpoint::kProgress)).data_fingerprint;
}

}  // namespace hs
