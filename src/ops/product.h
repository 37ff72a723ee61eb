#pragma once

#include "src/ops/matmul_recipe.h"

namespace hs {

/// a [..., k] times b, plus bias, all of one type.
struct Product {
  kernels::MatmulShape shape() const;
  Tensor room_for_result() const;

  /// Given `slope`, backward multiplies a's gradient by it, which only Hopper's kernel can.
  Tensor compute(const Op& op, const Tensor& slope = {}) const;
  /// Puts on the tape a result that the caller has computed.
  Tensor recorded(const Op& op, const Tensor& y, const Tensor& slope = {}) const;

  Tensor a;
  Tensor b;
  Tensor bias;
  bool transpose_b = true;
  MatmulRecipe recipe{a.context(), a.dtype()};
};

/// Checks the arguments of `linear`, and applies autocast to them.
Product linear_product(const Tensor& x, const Tensor& weight, const Tensor& bias);

}  // namespace hs
