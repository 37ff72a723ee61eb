#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "halfstep/run.h"
#include "run/folder/loss_trend.h"
#include "src/formats/checkpoint.h"

namespace hs {

/// How far a run has come: what its checkpoint holds besides the model and the optimizer.
struct RunProgress {
  int64_t step = 0;
  int64_t skipped_steps = 0;
  int64_t data_position = 0;
  int64_t training_tokens = 0;  // or examples; to notice that the data has changed
  int64_t ranks = 1;
  std::optional<float> loss;
  std::optional<Validation> latest;
  std::optional<Validation> best;
  /// `TaskData::fingerprint`. Empty if it is not known, as in the runs of release 1.
  std::string data_fingerprint;
  LossTrend trend;
  /// Once a wsd schedule's decay has begun, the step before it, whose checkpoint is kept.
  std::optional<int64_t> decay_start;
};

void write_progress(const std::filesystem::path& path, const RunProgress& progress);
RunProgress read_progress(const std::filesystem::path& path);

/// The `TaskData::fingerprint` of what it was trained on, or empty if that is not known.
std::string stored_fingerprint(const Checkpoint& checkpoint);

}  // namespace hs
