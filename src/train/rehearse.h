#pragma once

#include "src/train/setup.h"

namespace hs {

/// What a job would take.
struct Rehearsal {
  Device device;
  std::string device_name;
  Amp amp;
  int64_t parameters = 0;
  /// Of matmuls and attention.
  double flops_per_step = 0;
  /// Weights, gradients and moments: what no smaller batch can save.
  int64_t state_bytes = 0;
  MemoryStats memory;
  int64_t free_bytes = 0;
};

/// Goes through two steps and a batch of validation as a run would, with the same allocations and
/// library plans, but with no memory behind the addresses and no kernel started.
Rehearsal rehearse(const Job& job, const Logger& log);

/// What to change in a job that does not fit.
std::string advice_on_memory(const Config& config, const Rehearsal& rehearsal);

}  // namespace hs
