// Linear layers whose three products are in FP8. Their tensors are bf16, and have been checked.
#pragma once

#include <functional>

#include "src/ops/fp8_matrix.h"
#include "src/ops/product.h"

namespace hs {

/// If there is `fused`, it launches the forward product into `y`, with an epilogue. Whatever reads
/// the result must then take its gradient back through that.
using FusedFp8Forward = std::function<void(const Fp8Product&, const Tensor& y)>;
Tensor fp8_linear(const Product& layer, const FusedFp8Forward& fused = {});

/// An MLP with its activation inside the products.
Tensor fp8_feed_forward(const Product& up, const Tensor& down_weight, const Tensor& down_bias,
                        kernels::HiddenActivation activation);

/// The two products of a frozen layer, each by itself: y = x weight' + bias, and dx = dy weight.
void fp8_forward(const Tensor& x, const Tensor& weight, const Tensor& bias, kernels::Output y);
void fp8_input_gradient(const Tensor& dy, const Tensor& weight, kernels::Output dx);

}  // namespace hs
