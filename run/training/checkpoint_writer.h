#pragma once

#include <chrono>
#include <future>
#include <optional>

#include "run/folder/run_folder.h"
#include "run/training/setup.h"
#include "src/train/host_copies.h"

namespace hs {

/// Roughly what one checkpoint takes on disk.
int64_t checkpoint_bytes(const Setup& setup);

/// The host memory for the copy that checkpoints are written from. It is 0 if the run saves only at
/// its end, and also, with a warning, if the host has no room.
int64_t checkpoint_copy_bytes(const Setup& setup, const TrainStep& step, const Logger& log);

/// Writes a run's checkpoints from a copy while training goes on, and removes the old ones. Only
/// one is ever under way. What becomes of it is logged, or thrown, by a later call.
class CheckpointWriter {
 public:
  CheckpointWriter(const Setup& setup, Logger log);

  /// Only rank 0 has a `folder`.
  void start_in(RunFolder* folder, const std::optional<EarlierRun>& earlier);

  /// Takes the memory for the copy, at the first call. Without it, `save` writes before it returns.
  void reserve_copy(const TrainStep& step);

  /// Every rank calls it, with no step under way. Throws Divergence if a weight is not finite.
  void save(const TrainStep& step, const RunProgress& progress);
  /// Does not wait. Older checkpoints go once `trend` has shown the newest to be sound.
  void poll(const LossTrend& trend);
  /// Waits for the one under way, and involves no other rank.
  void wait();
  /// Every rank calls it. It waits, and removes the old checkpoints.
  void finish(const LossTrend& trend);

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  /// A checkpoint that is being written.
  struct Pending {
    RunProgress progress;
    Seconds pause;
  };

  bool is_busy_after(Seconds patience) const;
  void wait_on_all_ranks();
  void start(std::function<void()> work, bool in_background);

  const Setup& setup_;
  Ranks ranks_;
  RunFolder* folder_ = nullptr;
  Logger log_;

  bool has_reserved_ = false;
  std::optional<HostCopies> copies_;
  std::optional<RunProgress> saved_;  // of the newest checkpoint that is whole
  bool has_pruned_ = false;           // since that one
  std::optional<Pending> pending_;
  std::future<Seconds> work_;  // last, since its destructor waits
};

}  // namespace hs
