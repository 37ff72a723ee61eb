// What the library's own ops use in backward, beyond the public Backward.
#pragma once

#include <initializer_list>
#include <span>

#include "halfstep/autograd.h"
#include "kernels/matmul.h"
#include "src/runtime/runtime.h"

namespace hs {

struct Milestone {
  std::vector<Tensor> leaves;
  /// Called once all that the pass adds to them has been launched, on the main lane or aside.
  std::function<void()> reached;
};

/// A backward pass that reaches each of `milestones`, in their order, as early as it can.
void backward(const Tensor& result, const Tensor& gradient, std::span<const Milestone> milestones);

/// Where a kernel must now write or add an input's gradient; absent if it is not needed. It has
/// the input's type before autocast, so a parameter's lands in its arena in fp32.
kernels::Output gradient_target(const Backward& turn, size_t input);

/// Nothing in a backward pass reads a leaf's gradient, so it is computed off the critical path.
[[nodiscard]] Aside aside_if_leaves(const Backward& turn, std::initializer_list<size_t> inputs);

/// Leaves the gradients of a linear layer's `weight` and `bias` to a launch that several layers
/// share. `product`, of `operands`, gives the weight's. False if they are not of a kind that can
/// wait.
[[nodiscard]] bool queue_gradients(const Backward& turn, size_t weight, size_t bias,
                                   kernels::Matmul product, std::vector<Tensor> operands);

/// Adds the sum of the rows of the fp32 `parts` to the gradient of an input that needs one. For a
/// leaf that too may be left to a shared launch.
void add_parts(const Backward& turn, size_t input, const Tensor& parts);

/// Completes the gradients of the leaves so far, which lets go of the tensors that they need.
void catch_up(const Backward& turn);

/// Adds to the gradient of a leaf, or of a tensor whose op this backward pass has yet to reach.
void add_gradient(const Backward& turn, const Tensor& tensor, const Tensor& gradient);

}  // namespace hs
