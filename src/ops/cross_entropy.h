#pragma once

#include "kernels/cross_entropy.h"
#include "src/ops/op.h"

namespace hs {

/// Checks that there is a target for each row of `x`, and returns the number of rows.
int64_t check_targets(const Tensor& x, const Tensor& targets);

struct TotalLoss {
  Tensor loss;
  /// What each row's loss counts for in it. It is absent for Reduction::none.
  Tensor row_weight;
};

TotalLoss total_loss(const Tensor& row_losses, const Tensor& targets,
                     const CrossEntropyOptions& options);

/// Over the first `classes` of each row of logits.
Tensor classification_loss(const Tensor& logits, int64_t classes, const Tensor& targets,
                           const CrossEntropyOptions& options);

}  // namespace hs
