// Which layers are multiplied in FP8. Under that precision each choice is logged, with the reason
// if it is bf16. A pass that records no gradients stays in bf16, as the exported model will.
#pragma once

#include "halfstep/tensor.h"

namespace hs {

/// For linear(x, weight).
bool linear_takes_fp8(const Tensor& x, const Tensor& weight);
/// For an MLP as a whole, whose hidden values then never leave FP8.
bool mlp_takes_fp8(const Tensor& x, const Tensor& up_weight, const Tensor& down_weight);
/// For linear_cross_entropy.
bool head_takes_fp8(const Tensor& x, const Tensor& weight);

/// Whether any layer may here.
bool trains_in_fp8(const Context& context);

}  // namespace hs
