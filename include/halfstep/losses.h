// The losses.
#pragma once

#include <cstdint>
#include <optional>

#include "halfstep/linear.h"

namespace [[gnu::visibility("default")]] hs {

/// A loss is fp32: a scalar, or with `none` one number for each target, which is 0 where that is
/// ignored.
enum class Reduction : uint8_t { mean, sum, none };

inline constexpr int32_t kIgnoredTarget = -100;

struct CrossEntropyOptions {
  int32_t ignored_target = kIgnoredTarget;
  /// A mean is over the targets that are not ignored, and is 0 if there are none.
  Reduction reduction = Reduction::mean;
};

/// From logits [..., classes] and int32 targets [...].
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});

struct LinearCrossEntropyOptions {
  int32_t ignored_target = kIgnoredTarget;
  Reduction reduction = Reduction::mean;
  /// Logits larger than this are never held whole, but made and used a chunk of rows at a time.
  /// Unless under NoGrad, the forward pass then does the work of backward too. By default it
  /// follows from the shapes, and is from 270 MB to 1.25 GB.
  std::optional<int64_t> max_logit_bytes{};
};

/// The cross-entropy of linear(x, weight). A number of classes that would miss the tensor cores,
/// such as 50257, is padded inside.
Tensor linear_cross_entropy(const Tensor& x, const Weight& weight, const Tensor& targets,
                            const LinearCrossEntropyOptions& options = {});
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& targets, const LinearCrossEntropyOptions& options = {});

/// From logits, and targets from 0 to 1 of the same shape, as PyTorch's BCEWithLogitsLoss.
Tensor binary_cross_entropy(const Tensor& logits, const Tensor& targets,
                            Reduction reduction = Reduction::mean);

/// The squared differences.
Tensor mse_loss(const Tensor& prediction, const Tensor& target,
                Reduction reduction = Reduction::mean);

}  // namespace hs
