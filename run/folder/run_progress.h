#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include <vector>
#include "halfstep/run.h"
#include "src/formats/checkpoint.h"

namespace hs {

/// Tells from the training loss whether a run has blown up, though all its numbers are finite. The
/// margins follow the loss's own size and noise, so they serve any model.
struct LossTrend {
  /// `loss` is of the weights from before the update of `step`.
  void add(int64_t step, float loss);

  /// Whether it has blown up, or its last loss looks like the start of that.
  bool is_in_doubt() const;

  /// The last step whose weights were seen to be about as good as any so far.
  int64_t sound_step = 0;
  /// Until the loss comes back down.
  bool has_blown_up = false;

  int64_t count = 0;  // of the finite losses
  float first = 0;
  float last = 0;
  float smoothed = 0;
  float lowest = 0;  // of `smoothed`
  float noise = 0;   // the mean change from one step to the next
};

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
  /// For `train.patience`.
  int64_t validations_since_best = 0;
  /// The steps that were the best until the data changed, the oldest first. They are kept too.
  std::vector<int64_t> earlier_bests;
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
