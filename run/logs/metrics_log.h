#pragma once

#include <chrono>
#include <filesystem>

#include "halfstep/train_step.h"
#include "run/folder/run_progress.h"
#include "run/logs/event_file.h"

namespace hs {

/// A run's metrics.jsonl, and the same numbers for TensorBoard.
class MetricsLog {
 public:
  static constexpr const char* kFile = "metrics.jsonl";

  /// Goes on from `progress`: what the folder has from after that is dropped, to be logged again.
  MetricsLog(const std::filesystem::path& folder, const RunProgress& progress);

  void add(const StepMetrics& metrics);
  void add(const Validation& validation);
  void sync();

  const std::filesystem::path& events_path() const { return events_.path(); }

 private:
  void flush();

  OutputFile lines_;
  EventFile events_;
  std::chrono::steady_clock::time_point flushed_;
};

}  // namespace hs
