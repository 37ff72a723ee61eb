// The losses.
#pragma once

#include <cstdint>

#include "halfstep/linear.h"

namespace hs {

#pragma GCC visibility push(default)

enum class Reduction : uint8_t { mean, sum };

inline constexpr int32_t kIgnoredTarget = -100;

struct CrossEntropyOptions {
  int32_t ignored_target = kIgnoredTarget;
  /// A mean is over the targets that are not ignored, and is 0 if there are none.
  Reduction reduction = Reduction::mean;
};

/// An fp32 scalar, from logits [..., classes] and int32 targets [...].
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});

struct LinearCrossEntropyOptions {
  int32_t ignored_target = kIgnoredTarget;
  Reduction reduction = Reduction::mean;
  /// Logits larger than this are never held whole, but made and used a chunk of rows at a time.
  /// Unless under NoGrad, the forward pass then does the work of backward too.
  int64_t max_logit_bytes = 600'000'000;
};

/// The cross-entropy of linear(x, weight, bias). A number of classes that would miss the tensor
/// cores, such as 50257, is padded inside.
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& targets, const LinearCrossEntropyOptions& options = {});

/// The mean squared difference, as an fp32 scalar.
Tensor mse_loss(const Tensor& prediction, const Tensor& target);

#pragma GCC visibility pop

}  // namespace hs
