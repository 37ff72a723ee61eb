// The `compare` command, and what it finds.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/train_step.h"
#include "run/diagnostics/profile.h"
#include "run/diagnostics/timing.h"
#include "run/training/job.h"

namespace hs {

struct Variant {
  std::string name;
  Amp amp;
  Kernels kernels;
};

struct Measurement {
  int64_t skipped_steps() const { return std::ranges::count(history, true, &StepMetrics::skipped); }

  Variant variant;
  /// Why it could not finish. If set, only `history` means anything.
  std::optional<std::string> failure;
  Timing step;
  int64_t peak_memory_bytes = 0;
  int64_t reserved_bytes = 0;
  std::vector<StepMetrics> history;
  std::vector<Implementation> implementations;
};

struct ProfiledMeasurement : Measurement {
  Profile profile;
};

enum class Bound : uint8_t { launch, memory, matmul };

constexpr const char* name_of(Bound bound) {
  if (bound == Bound::launch) return "launch-bound";
  return bound == Bound::memory ? "memory-bound" : "matmul-bound";
}

struct Verdict {
  /// Of the fastest half variant, as are the shares of its step.
  Bound bound = Bound::launch;
  double launch_share = 0;
  double memory_share = 0;
  double matmul_share = 0;
  double speedup_over_fp32 = 0;
  std::vector<std::string> findings;
};

/// Fused fp32 and the fastest half variant, and what follows from their profiles.
struct Analysis {
  ProfiledMeasurement fp32;
  ProfiledMeasurement half;
  Verdict verdict;
};

struct Comparison {
  double tokens_per_s(const Measurement& row) const {
    return static_cast<double>(batch_size * seq_len) / row.step.median;
  }

  /// Over vanilla, if that finished.
  std::optional<double> speedup(const Measurement& row) const {
    if (rows[0].failure) return std::nullopt;
    return speedup_in_turns(row.step, rows[0].step);
  }

  std::string config_name;
  Device device;
  std::string device_name;
  bool forward_only = false;
  int64_t steps = 0;
  int64_t batch_size = 0;
  int64_t seq_len = 0;
  std::vector<Measurement> rows;  // vanilla, then fused fp32, then the rest
  /// Absent unless fused fp32 and a half variant finished.
  std::optional<Analysis> analysis;
};

struct CompareOptions {
  bool opt_levels = false;
  bool forward_only = false;
  /// How long each variant is timed.
  double seconds = 1;
};

/// Runs a config in every precision, from the same weights and batches, and times them in turns.
Comparison compare(const Job& job, const CompareOptions& options, const Logger& log);

/// Whether AMP is faster and what limits it, from the measurements. `config.device` must be set.
Verdict judge(const Config& config, const std::vector<Measurement>& rows,
              const ProfiledMeasurement& fp32, const ProfiledMeasurement& half);

}  // namespace hs
