#pragma once

#include <chrono>
#include <filesystem>
#include <optional>

#include "halfstep/parameters.h"
#include "halfstep/train_step.h"
#include "src/io/config.h"
#include "src/io/files.h"

namespace hs {

/// What summary.json holds. A figure that the run was too short for is absent.
struct Summary {
  Device device;
  std::string device_name;
  Amp amp;
  int64_t steps = 0;
  int64_t skipped_steps = 0;
  std::optional<double> step_ms;
  std::optional<double> tokens_per_s;
  MemoryStats memory;
  std::optional<float> final_loss;
  std::optional<float> val_loss;
  std::vector<Implementation> implementations;
};

/// The files that a run writes.
class RunFolder {
 public:
  /// Makes the folder and writes config.yaml. Refuses one that holds another run.
  explicit RunFolder(const Config& config);

  const std::filesystem::path& path() const { return path_; }

  void log_step(const StepMetrics& metrics);
  void log_validation(int64_t step, float loss);
  std::filesystem::path save_checkpoint(int64_t step, const Parameters& parameters);
  void write_summary(const Summary& summary);

 private:
  std::filesystem::path path_;
  OutputFile metrics_;
  std::chrono::steady_clock::time_point flushed_;
};

}  // namespace hs
