#pragma once

#include <optional>
#include <string>
#include <vector>

#include "halfstep/amp.h"
#include "run/diagnostics/timing.h"

namespace hs {

struct BenchOptions {
  Device device;
  /// Both sides are replayed from a graph, or both are launched eagerly.
  bool graph = true;
  double seconds = 0.5;
};

struct AdamBench {
  int64_t layers = 60;
  int64_t width = 512;
  int64_t batch = 64;
};

struct NormBench {
  int64_t batch = 32;
  int64_t seq_len = 512;
  int64_t width = 1024;
};

struct AmpBench {
  int64_t width = 256;
  int64_t classes = 10;
  int64_t batch = 128;
  int64_t steps = 20;
  Precision precision = Precision::fp16;
};

/// How a short training run ended.
struct Outcome {
  float loss = 0;
  float loss_scale = 1;
  int64_t skipped_steps = 0;
};

struct BenchSide {
  Timing timing;
  std::optional<Outcome> outcome;
};

struct BenchRow {
  std::string name;
  BenchSide fused;
  BenchSide reference;
  /// The fewest bytes that a call must move, where memory is its limit.
  std::optional<int64_t> bytes;
  /// Of elementwise ops that move those bytes and do nothing else.
  std::optional<Timing> floor;
  /// As `largest_difference` gives it.
  std::optional<double> difference;
};

/// Bytes a second, read plus written, of a copy too large for the caches.
double copy_bandwidth(const BenchOptions& options);

std::vector<BenchRow> bench(const BenchOptions& options, const AdamBench& shape);
std::vector<BenchRow> bench(const BenchOptions& options, const NormBench& shape);
std::vector<BenchRow> bench(const BenchOptions& options, const AmpBench& shape);

}  // namespace hs
