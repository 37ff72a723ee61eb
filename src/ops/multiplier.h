#pragma once

#include "kernels/fused_matmul.h"
#include "src/ops/op.h"

namespace hs {

/// Launches products of any size, the empty ones too, in the arithmetic of the forward pass and on
/// the fastest kernel that takes them.
class Multiplier {
 public:
  Multiplier(const Context& context, DType dtype);

  void operator()(const kernels::MatmulShape& shape, const Tensor& a, const Tensor& b,
                  kernels::Output c, const Tensor& bias = {}) const;

  /// The gradients of the second factor and of the bias, for the product `forward` of `a`. Either
  /// may be absent.
  void parameter_gradients(const kernels::MatmulShape& forward, const Tensor& a, const Tensor& dy,
                           kernels::Output db, kernels::Output dbias) const;

  /// The shape of the product of dy and the second factor that gives the first factor's gradient.
  static kernels::MatmulShape input_gradient(const kernels::MatmulShape& forward) {
    return {forward.batches, forward.m, forward.k, forward.n, false, !forward.transpose_b};
  }

  /// Whether `fuse` takes it.
  bool can_fuse(const kernels::FusedMatmul& args) const;
  void fuse(const kernels::FusedMatmul& args) const;

 private:
  template <class Args>
  bool launch_if_faster(const Args& args) const;
  void note_library() const;

  Context context_;
  DType dtype_;
  bool tf32_;
};

}  // namespace hs
