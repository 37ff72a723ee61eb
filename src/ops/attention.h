#pragma once

#include "kernels/attention.h"
#include "src/ops/qk_transform.h"

namespace hs {

/// The problem of a packed tensor, with only its sizes, strides and type.
kernels::AttentionProblem packed_problem(const kernels::QkvShape& shape, DType dtype);

/// Checks `options` and `mask` against the sizes of `problem`, and describes them there. The result
/// has both lengths or neither, within range, both documents or neither, and a bias of four axes.
AttentionMask describe_attention(const Context& context, const AttentionOptions& options,
                                 const AttentionMask& mask, kernels::AttentionProblem& problem);

/// [batch, 1, queries, keys]: 1 where a query and a key are of one document.
Tensor same_document(const AttentionMask& mask);

/// What the queries and keys of a packed tensor have been through since the tape recorded it, and
/// so what attention must take their gradient back through.
struct AppliedTransform {
  QkPass pass;
  Tensor raw;  // from `allocate_raw`
};

/// `x` is Q, K and V: three tensors, or one that holds them side by side. `problem` has only their
/// sizes, strides and type.
Tensor attend(kernels::AttentionProblem problem, std::vector<Tensor> x,
              const AttentionOptions& options, const AttentionMask& mask,
              const std::optional<AppliedTransform>& applied = {});

}  // namespace hs
