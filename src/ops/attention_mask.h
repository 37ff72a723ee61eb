#pragma once

#include "halfstep/ops.h"
#include "kernels/attention.h"

namespace hs {

/// Checks `mask` against the sizes of `problem`, and describes it there. The result has both
/// lengths or neither, within range, both documents or neither, and a bias of four axes.
AttentionMask checked_mask(const AttentionMask& mask, const Context& context,
                           kernels::AttentionProblem& problem);

/// [batch, 1, queries, keys]: 1 where a query and a key are of one document.
Tensor same_document(const AttentionMask& mask);

/// For a kernel's arguments.
kernels::MaskInputs in(const AttentionMask& mask);

}  // namespace hs
