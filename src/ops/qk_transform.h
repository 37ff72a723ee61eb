#pragma once

#include "kernels/attention.h"
#include "src/ops/op.h"

namespace hs {

/// A QkTransform that has been checked against the heads that it transforms.
class QkPass {
 public:
  /// `first_position` is added to every position, and so are int32 `offsets` [batch] if given.
  QkPass(const Context& context, const kernels::QkvShape& shape, QkTransform transform,
         int64_t first_position = 0, Tensor offsets = {});

  bool normalizes() const { return transform_.q_norm || transform_.k_norm; }
  bool is_identity() const { return !normalizes() && !transform_.rope; }
  /// If not, its RoPE has a table, which only the pass's own kernel reads.
  bool is_plain() const { return !table_; }
  const kernels::QkvShape& shape() const { return shape_; }
  /// The norms' weights, as inputs for the tape.
  std::vector<Tensor> weights() const { return {transform_.q_norm, transform_.k_norm}; }
  /// For a kernel's arguments.
  kernels::QkTransform args() const;

  /// A transformed copy of `x`, in `dtype`. Only RoPE alone has a backward here.
  Tensor operator()(const Tensor& x, DType dtype) const;

  /// Memory of `x`'s type for the queries and keys as they were, if backward will need them.
  Tensor allocate_raw(const Tensor& x, bool qkv_needs_gradient) const;
  /// Logs how each part runs.
  void note(const Context& context, std::string_view way, std::string_view reason = {}) const;
  /// `y` may be `x`, and `raw` may be absent. `reason` says why no matmul has done it.
  void forward(const Tensor& x, const Tensor& y, const Tensor& raw,
               std::string_view reason = {}) const;
  /// `dx` may be `dy`. The `weights` are the node's inputs from `first_weight` on.
  void backward(const Backward& node, size_t first_weight, const Tensor& raw, const Tensor& dy,
                kernels::Output dx) const;
  /// The same, by another `kernel` that makes dy.
  void backward_inside(const Backward& node, size_t first_weight, const Tensor& raw,
                       const std::function<void(const kernels::AppliedQkTransform&)>& kernel) const;

 private:
  kernels::QkvShape shape_;
  QkTransform transform_;
  int64_t first_position_;
  Tensor offsets_;
  Tensor table_;
};

}  // namespace hs
