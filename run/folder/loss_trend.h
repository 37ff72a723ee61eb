#pragma once

#include <cstdint>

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

}  // namespace hs
