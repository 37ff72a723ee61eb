#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "halfstep/run.h"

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
};

void write_progress(const std::filesystem::path& path, const RunProgress& progress);
RunProgress read_progress(const std::filesystem::path& path);

}  // namespace hs
