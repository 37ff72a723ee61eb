#pragma once

#include "kernels/cross_entropy.h"
#include "src/ops/op.h"
#include "src/ops/product.h"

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

// Stands in for the loss scale, which forward does not know: it puts softmax - one_hot, which is at
// most 1, at the top of fp16's range.
inline constexpr float kGradientScale = 0x1p15F;

struct Head {
  Tensor x;
  Tensor weight;
  Tensor bias;
};

/// Finds the losses of a head's rows, and the gradients of their logits, a chunk at a time.
class RowLosses {
 public:
  RowLosses(Head head, Recipe recipe, int64_t classes, Tensor targets,
            const CrossEntropyOptions& options);

  const Context& context() const { return head_.x.context(); }
  const Head& head() const { return head_; }
  const Recipe& recipe() const { return recipe_; }
  int64_t rows() const { return targets_.size(); }
  int64_t width() const { return head_.weight.dim(0); }
  TotalLoss total() const { return total_loss(losses_, targets_, options_); }
  /// The same from the whole logits, with a backward.
  Tensor loss_of(const Tensor& logits) const {
    return classification_loss(logits, classes_, targets_, options_);
  }

  /// [rows, 1]: what each row of `find`'s gradients is yet to be multiplied by. It is there if
  /// the loss runs inside the matmul. Otherwise they are all kGradientScale too large.
  const Tensor& factors() const { return factors_; }
  /// The part of them for `count` rows from `first` on.
  Tensor factors(int64_t first, int64_t count) const;

  /// For the `product` of the rows from `first` on. The fused loss needs no `dlogits` if they are
  /// not wanted.
  void find(const Product& chunk, int64_t first, const Tensor& dlogits) const;

 private:
  kernels::BadIndex* bad_target() const;
  kernels::LinearLoss fused(const kernels::Matmul& product, int64_t first) const;
  /// Turns `count` rows of logits into their gradients.
  void differentiate(const Tensor& logits, int64_t first, int64_t count) const;

  Head head_;
  Recipe recipe_;
  int64_t classes_;
  Tensor targets_;
  CrossEntropyOptions options_;
  Tensor losses_;
  const kernels::Kernel<kernels::LinearLoss>* kernel_ = nullptr;
  Tensor factors_;
};

}  // namespace hs
