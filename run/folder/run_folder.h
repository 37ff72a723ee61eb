#pragma once

#include <filesystem>
#include <optional>

#include "run/config/config.h"
#include "run/folder/followed_folder.h"
#include "run/logs/metrics_log.h"
#include "src/formats/checkpoint.h"

namespace hs {

/// What summary.json holds. A figure that the run was too short for is absent.
struct Summary {
  Device device;
  std::string device_name;
  Amp amp;
  RunProgress progress;
  bool finished = false;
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
  /// Takes the checkpoint of `step` in place of the newest, and changes no file. Returns false if
  /// that one is gone or damaged. Step 0 needs none.
  bool go_back_to(int64_t step);

  std::filesystem::path folder;
  std::optional<FolderLock> lock;  // rank 0 has it
  /// Nothing if it stopped before the first.
  std::optional<Checkpoint> checkpoint;
  RunProgress progress;
  bool has_gone_back = false;
};

/// The files that a run writes. No other run can take the folder while this exists. One thread may
/// save and remove checkpoints while another adds metrics.
class RunFolder {
 public:
  static constexpr const char* kSummaryFile = "summary.json";

  /// Writes config.yaml, in the folder of `earlier` or else in one that holds no run.
  RunFolder(const Config& config, const std::optional<EarlierRun>& earlier,
            int64_t checkpoint_bytes);

  std::filesystem::path path() const { return folder_.path(); }
  MetricsLog& metrics() { return metrics_; }
  void add_samples(int64_t step, const std::vector<Sample>& samples);

  /// Throws Error unless a checkpoint can be written, and warns unless `count` can.
  void check_room(int64_t count, const Logger& log) const;
  /// `write_model` adds its files to the config and the progress.
  void save_checkpoint(const RunProgress& progress, const FolderWriter& write_model);

  /// `saved` is that of the newest checkpoint. Keeps its bests, what a longer run would go on from,
  /// the last `train.keep_checkpoints`, and the newest that `trend` has seen to be sound. That last
  /// one goes too if the trend is not in doubt, and the run `is_ending` or the disk is full.
  void remove_old_checkpoints(const RunProgress& saved, const LossTrend& trend,
                              bool is_ending = false) const;
  /// The newest from before the loss began to rise.
  std::optional<std::filesystem::path> sound_checkpoint(const LossTrend& trend) const;

  void write_summary(const Summary& summary);

  /// For a new run that failed before its first step, so that the folder can be used again.
  void discard() const;

 private:
  MetricsLog open_files(const std::optional<EarlierRun>& earlier) const;
  /// Nothing if the file system does not say.
  std::optional<int64_t> free_bytes() const;
  bool is_full() const { return free_bytes().value_or(INT64_MAX) < checkpoint_bytes_; }

  std::string config_text_;
  int64_t keep_;
  int64_t checkpoint_bytes_;
  FolderLock lock_;
  FollowedFolder folder_;
  MetricsLog metrics_;
};

/// Throws InputError if `train.out_dir` already holds a run.
void require_unused_folder(const Config& config);

}  // namespace hs
