// The fused ops composed of plain ones, with autograd finding their backward. They take checked
// arguments and work in fp32, since the fused kernels do not round between stages either.
#pragma once

#include "halfstep/ops.h"
#include "kernels/qkv.h"
#include "src/ops/autocast_policy.h"

namespace hs {

Tensor reference_norm(const Op& op, bool centered, const Tensor& x, const Tensor& weight,
                      const Tensor& bias, float eps);

Tensor reference_attention(const Tensor& qkv, const kernels::QkvShape& shape,
                           const AttentionOptions& options);

Tensor reference_rope(const Tensor& qkv, const kernels::QkvShape& shape,
                      const RopeOptions& options);

}  // namespace hs
