#include "run/folder/run_progress.h"

#include <algorithm>
#include <cmath>

#include "src/base/files.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs {
namespace {

/// The steps that the moving averages span.
constexpr int64_t kWindow = 20;

/// The most that a loss of this size may plausibly differ from one batch to the next.
float batch_spread(float loss) { return std::max(1.0F, std::abs(loss) / 4); }

/// A loss that has fallen to almost nothing is measured against its fall, not against itself.
float scale_of(const LossTrend& trend) {
  return std::max(std::abs(trend.lowest), trend.first - trend.lowest);
}

/// These two say how far the smoothed loss may be above its lowest.
float sound_margin(const LossTrend& trend) {
  return std::max(2 * trend.noise, scale_of(trend) / 20);
}
float blow_up_margin(const LossTrend& trend) {
  return std::max(3 * trend.noise, scale_of(trend) / 4);
}

bool ends_in_a_spike(const LossTrend& trend) {
  return trend.last > trend.lowest + 2 * blow_up_margin(trend);
}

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

std::vector<int64_t> steps_from(const JsonInput& json) {
  std::vector<int64_t> steps;
  if (json) std::ranges::transform(json.items(), std::back_inserter(steps), count_from);
  return steps;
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

void LossTrend::add(int64_t step, float loss) {
  if (!std::isfinite(loss)) return;
  if (count++ == 0) first = last = smoothed = lowest = loss;
  const bool is_settling = count <= kWindow;
  const float weight = 1 / static_cast<float>(std::min(count, kWindow));
  const float change = std::min(std::abs(loss - last), batch_spread(lowest));
  last = loss;

  // One wild batch is no blow-up, so it moves the average by half the margin at most.
  const float highest =
      lowest + std::max(10 * blow_up_margin(*this), is_settling ? 4 * batch_spread(first) : 0);
  smoothed += weight * (std::min(loss, highest) - smoothed);
  // The first few losses may be low by chance, so then the lowest can still rise a little.
  lowest = std::min(smoothed, is_settling ? first + batch_spread(first) : lowest);

  const bool is_sound = smoothed <= lowest + sound_margin(*this) && !ends_in_a_spike(*this);
  // The swings of a blow-up must not widen the margins.
  if (is_sound || is_settling) noise += weight * (change - noise);
  if (is_sound) sound_step = step - 1;
  has_blown_up = !is_sound && (has_blown_up || smoothed > lowest + blow_up_margin(*this));
}

bool LossTrend::is_in_doubt() const { return has_blown_up || ends_in_a_spike(*this); }

void write_progress(const std::filesystem::path& path, const RunProgress& progress) {
  write_whole_file(path, to_document({{"step", progress.step},
                                      {"skipped_steps", progress.skipped_steps},
                                      {"data_position", progress.data_position},
                                      {"training_tokens", progress.training_tokens},
                                      {"ranks", progress.ranks},
                                      {"loss", number(progress.loss)},
                                      {"latest_validation", validation_json(progress.latest)},
                                      {"best_validation", validation_json(progress.best)},
                                      {"validations_since_best", progress.validations_since_best},
                                      {"earlier_bests", progress.earlier_bests},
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
          .validations_since_best =
              json["validations_since_best"] ? json["validations_since_best"].integer(0) : 0,
          .earlier_bests = steps_from(json["earlier_bests"]),
          .data_fingerprint = json["data_fingerprint"] ? json["data_fingerprint"].text() : "",
          .trend = trend_from(json["loss_trend"], count_from(json["step"])),
          .decay_start =
              json["decay_start"] ? std::optional{count_from(json["decay_start"])} : std::nullopt};
}

std::string stored_fingerprint(const Checkpoint& checkpoint) {
  return read_progress(checkpoint.file(Checkpoint::kProgress)).data_fingerprint;
}

}  // namespace hs
