#pragma once

#include "kernels/matmul.h"
#include "src/ops/op.h"

namespace hs {

/// How a product's operands are rounded on their way in. It is settled in the forward pass, and
/// launches the products of both passes, of any size, the empty ones too.
class MatmulRecipe {
 public:
  MatmulRecipe(const Context& context, DType dtype);

  void operator()(const kernels::MatmulShape& shape, const Tensor& a, const Tensor& b,
                  kernels::Output c, const Tensor& bias = {}) const;

  /// The gradients of the second factor and of the bias, for the product `forward` of `a`. Either
  /// may be absent.
  void parameter_gradients(const kernels::MatmulShape& forward, const Tensor& a, const Tensor& dy,
                           kernels::Output db, kernels::Output dbias) const;

 private:
  Context context_;
  bool tf32_;
};

/// Whether one of our own matmul kernels is allowed here, and takes these arguments.
template <class Args>
bool can_fuse(const Context& context, const Args& args) {
  return context.kernels().matmul == KernelChoice::fused &&
         state_of(context).executor.ask_gpu([&](const auto& gpu) { return can_run(gpu, args); });
}

/// The product of dy and the second factor that gives the first factor's gradient.
inline kernels::MatmulShape input_gradient(const kernels::MatmulShape& forward) {
  return {forward.batches, forward.m, forward.k, forward.n, false, !forward.transpose_b};
}

/// The product of dy and the first factor that gives the gradient of a transposed second factor.
inline kernels::MatmulShape weight_gradient(const kernels::MatmulShape& forward) {
  return {forward.batches, forward.n, forward.k, forward.m, true};
}

}  // namespace hs
