// The fused ops composed of plain ones, with autograd finding their backward. They take checked
// arguments and work in fp32, since the fused kernels do not round between stages either.
#pragma once

#include "halfstep/ops.h"
#include "kernels/attention.h"
#include "kernels/qkv.h"
#include "src/ops/autocast_policy.h"

namespace hs {

Tensor reference_gain(const Tensor& weight, bool zero_centered);
Tensor reference_norm(const Op& op, bool centered, const Tensor& x, const Tensor& weight,
                      const Tensor& bias, float eps);

Tensor reference_attention(const kernels::AttentionProblem& problem, const Tensor& q,
                           const Tensor& k, const Tensor& v, const AttentionMask& mask);

Tensor reference_qk_transform(const Tensor& x, const kernels::QkvShape& shape,
                              const QkTransform& transform, int64_t first_position,
                              const Tensor& offsets);

}  // namespace hs
