#pragma once

#include <functional>

#include "src/ops/matmul_recipe.h"

namespace hs {

/// a [..., k] times b, plus bias, all of one type.
struct Product {
  /// Launches the product that gives a's gradient, with more work in its epilogue.
  using FusedBackward = std::function<void(const kernels::Matmul&)>;

  kernels::MatmulShape shape() const;
  Shape result_shape() const;
  Tensor room_for_result() const;
  /// For a kernel's arguments. `y` may be absent, to ask whether the kernel takes the rest.
  kernels::Matmul into(const Tensor& y) const {
    return {shape(), in(a), in(b), in(bias), {address_of(y), a.dtype()}};
  }

  Tensor compute(const Op& op, FusedBackward fused = {}) const;
  /// Puts on the tape a result that the caller has computed. `y` may have been through an epilogue,
  /// if whatever reads it takes its gradient back through that.
  Tensor recorded(const Op& op, const Tensor& y, FusedBackward fused = {}) const;

  Tensor a;
  Tensor b;
  Tensor bias;
  bool transpose_b = true;
  MatmulRecipe recipe{a.context(), a.dtype()};
};

/// Checks the arguments of `linear`, and applies autocast to them.
Product linear_product(const Tensor& x, const Tensor& weight, const Tensor& bias);

}  // namespace hs
