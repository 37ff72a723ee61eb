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

std::optional<Validation> validation_from(const JsonInput& json) {
  if (!json) return std::nullopt;
  const auto figure = [](const JsonInput& value) { return value ? value.number() : NAN; };
  Validation validation{count_from(json["step"]), figure(json["loss"])};
  if (!json["metrics"]) return validation;
  for (const auto& [name, value] : json["metrics"].members())
    validation.metrics[name] = figure(value);
  return validation;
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
                                      {"best_validation", validation_json(progress.best)}}));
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
          .best = validation_from(json["best_validation"])};
}

}  // namespace hs
