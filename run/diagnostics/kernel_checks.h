// Ops run forward and backward on seeded inputs, so that two contexts can be compared.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "halfstep/context.h"
#include "halfstep/dtype.h"
#include "halfstep/nn.h"

namespace hs {

/// Runs the op, and returns its output and the gradient of each input.
using Trial = std::function<std::vector<Tensor>()>;

/// `op` on normal inputs of `shapes`, rounded to `stored` and then held as `dtype`. The result has
/// the shape `output`.
Trial make_trial(const Context& context, const std::vector<Shape>& shapes, const Shape& output,
                 DType stored, DType dtype, std::function<Tensor(const std::vector<Tensor>&)> op);

Trial norm_trial(const Context& context, NormKind kind, const Shape& shape, DType stored,
                 DType dtype);

/// The largest difference between two lists of results, each relative to the largest value of its
/// reference. Infinite if any value is not finite.
double largest_difference(const std::vector<Tensor>& results,
                          const std::vector<Tensor>& references);

/// Silent, with `choice` for every op.
Context context_with(Device device, KernelChoice choice, bool graph = true);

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
