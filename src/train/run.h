#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "src/io/config.h"
#include "src/io/run_folder.h"
#include "src/train/setup.h"

namespace hs {

struct Progress {
  StepMetrics metrics;
  int64_t total_steps = 0;
  int64_t tokens_per_step = 0;
};

/// How a run speaks to its caller. It prints nothing itself.
class RunObserver {
 public:
  virtual ~RunObserver() = default;
  virtual void log(LogLevel level, std::string_view message) = 0;
  virtual void progress(const Progress& progress) = 0;
  /// Asked between steps. If true, the run saves what it has and returns.
  virtual bool should_stop() = 0;

  Logger logger() {
    return [this](LogLevel level, std::string_view message) { log(level, message); };
  }
};

struct RunResult {
  std::filesystem::path folder;
  Summary summary;
};

/// Trains, validates and writes the run's folder. With `earlier`, the job's model must have the
/// weights of its checkpoint.
RunResult run_training(const Job& job, const std::optional<EarlierRun>& earlier,
                       RunObserver& observer);

}  // namespace hs
