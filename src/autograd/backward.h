// What the library's own ops use in backward, beyond the public Backward.
#pragma once

#include <span>
#include <vector>

#include "halfstep/autograd.h"
#include "kernels/copy_blocks.h"
#include "kernels/matmul.h"
#include "src/tensor/context_state.h"

namespace hs {

struct GradientHook {
  std::vector<Tensor> leaves;
  /// Called once all that the pass adds to them has been launched, on either stream.
  std::function<void()> on_ready;
};

/// A backward pass that calls each of `hooks`, in their order, as early as it can.
void backward(const Tensor& result, const Tensor& gradient, std::span<const GradientHook> hooks);

/// Where a kernel must now write or add an input's gradient; absent if it is not needed. It has
/// the input's type before autocast, so a parameter's lands in its arena in fp32.
kernels::Output gradient_target(const Backward& node, size_t input);

/// Nothing in a backward pass reads a leaf's gradient, so it is computed off the critical path.
[[nodiscard]] SideStream side_stream_if_leaves(const Backward& node,
                                               const std::vector<size_t>& inputs);

/// Leaves the gradients of a linear layer's `weight` and `bias` to a launch that several layers
/// share. `product`, of `operands`, gives the weight's. False if they are not of a kind that can
/// wait.
[[nodiscard]] bool queue_gradients(const Backward& node, size_t weight, size_t bias,
                                   kernels::Matmul product, std::vector<Tensor> operands);

/// The same for a `product` that holds the gradients of several `inputs`. `operands` include its
/// result, which `add_block` then takes apart.
[[nodiscard]] bool queue_stacked_gradients(const Backward& node, const std::vector<size_t>& inputs,
                                           const kernels::Matmul& product,
                                           const std::vector<Tensor>& operands);

/// Adds a block of `stacked` to the gradient of an input that needs one, which stands for
/// `copy.to`. For a leaf that is left to a shared launch.
void add_block(const Backward& node, size_t input, kernels::BlockCopy copy, const Tensor& stacked);

/// Adds the sum of the rows of the fp32 `parts` to the gradient of an input that needs one. For a
/// leaf that too may be left to a shared launch.
void add_parts(const Backward& node, size_t input, const Tensor& parts);

/// Completes the gradients of the leaves so far, which lets go of the tensors that they need.
void finish_leaf_gradients(const Backward& node);

/// Says that the gradients which this pass writes from here on carry a loss scale.
void mark_loss_scaled(const Backward& node);

/// Adds to the gradient of a leaf, or of a tensor whose op this backward pass has yet to reach.
void add_gradient(const Backward& node, const Tensor& tensor, const Tensor& gradient);

}  // namespace hs
