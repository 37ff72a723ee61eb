#pragma once

#include <string>
#include <vector>

#include "halfstep/context.h"
#include "halfstep/dtype.h"

namespace hs {

struct KernelCheck {
  bool passed() const { return error.empty() && difference <= tolerance; }

  std::string op;
  DType dtype;
  /// What ran, and why if it was not the fast choice.
  Implementation implementation;
  double difference = 0;
  double tolerance = 0;
  /// What was thrown, if it could not run.
  std::string error;
};

/// Runs each fused kernel in each type, forward and backward, against its reference path in fp32.
std::vector<KernelCheck> check_kernels(Device device);

}  // namespace hs
