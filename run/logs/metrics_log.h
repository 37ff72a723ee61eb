#pragma once

#include <chrono>
#include <filesystem>

#include "halfstep/train_step.h"
#include "run/folder/run_progress.h"
#include "run/logs/event_file.h"

namespace hs {

/// What the model wrote for one of `train.sample_prompts`.
struct Sample {
  std::string prompt;
  std::string text;
};

/// A run's metrics.jsonl, the same numbers for TensorBoard, its samples, and how long its steps
/// took. The times stand apart because they are all that differs when a run is repeated.
class MetricsLog {
 public:
  static constexpr const char* kFile = "metrics.jsonl";
  static constexpr const char* kTimesFile = "step_times.jsonl";
  static constexpr const char* kSamplesFile = "step_samples.jsonl";

  /// Goes on from `progress`: what the folder has from after that is dropped, to be logged again.
  MetricsLog(const std::filesystem::path& folder, const RunProgress& progress);

  /// `tokens` is 0 if that is not known.
  void add(const StepMetrics& metrics, int64_t tokens);
  void add(const Validation& validation, const std::vector<std::string>& labels = {});
  /// Does nothing if that step has its samples already. `folder` is where the run is now.
  void add(const std::filesystem::path& folder, int64_t step, const std::vector<Sample>& samples);
  /// Writes the time of the steps that have none yet. Call it before a pause.
  void end_stretch();
  void sync();

  const std::filesystem::path& events_path() const { return events_.path(); }

 private:
  using Clock = std::chrono::steady_clock;

  /// Steps that share a line of times.
  struct Stretch {
    int64_t last_step = 0;
    int64_t steps = 0;
    int64_t tokens = 0;
    Clock::time_point begin = Clock::now();
    Clock::time_point end{};
  };

  void flush();

  OutputFile lines_;
  EventFile events_;
  OutputFile times_;
  Stretch stretch_;
  std::optional<int64_t> sampled_step_;  // the last
  Clock::time_point flushed_;
};

}  // namespace hs
