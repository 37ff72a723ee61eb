#pragma once

#include <filesystem>
#include <optional>

#include "run/config/config.h"
#include "run/logs/metrics_log.h"
#include "src/formats/checkpoint.h"

namespace hs {

/// What summary.json holds. A figure that the run was too short for is absent.
struct Summary {
  Device device;
  std::string device_name;
  Amp amp;
  RunProgress progress;
  std::optional<double> step_ms;
  std::optional<double> tokens_per_s;
  MemoryStats memory;
  std::vector<Implementation> implementations;
};

/// A run that is to be resumed.
struct EarlierRun {
  /// Throws InputError if it is still going, or if none of its checkpoints is whole.
  EarlierRun(std::filesystem::path path, const Ranks& ranks, const Logger& log);

  /// Its config.yaml, which a run that was killed as it started may lack.
  std::optional<std::filesystem::path> config_file() const;

  std::filesystem::path folder;
  std::optional<FolderLock> lock;  // rank 0 has it
  /// Nothing if it stopped before the first.
  std::optional<Checkpoint> checkpoint;
  RunProgress progress;
};

/// The files that a run writes. No other run can take the folder while this exists.
class RunFolder {
 public:
  /// Writes config.yaml, in the folder of `earlier` or else in one that holds no run.
  RunFolder(const Config& config, const std::optional<EarlierRun>& earlier);

  const std::filesystem::path& path() const { return lock_.folder(); }
  MetricsLog& metrics() { return metrics_; }

  /// Throws Error unless a checkpoint of `bytes` can be written, and warns unless `count` can.
  void check_room(int64_t count, int64_t bytes, const Logger& log) const;
  /// `write_model` adds its files to the config and the progress.
  std::filesystem::path save_checkpoint(const RunProgress& progress,
                                        const FolderWriter& write_model);
  /// Keeps the best one, and the last `keep` up to this step; 0 keeps all.
  void remove_old_checkpoints(const RunProgress& progress, int64_t keep) const;
  void write_summary(const Summary& summary);

  /// For a new run that failed before its first step, so that the folder can be used again.
  void discard() const;

 private:
  std::string config_text_;
  FolderLock lock_;
  MetricsLog metrics_;
};

}  // namespace hs
