#pragma once

#include <string>

#include "halfstep/linear.h"

namespace hs {

/// Measures how much of a fine-tune's update is rounded away when the weights are stored. A light
/// one moves most of them by less than half a step of bf16.
class RoundingLoss {
 public:
  /// Adds weights that went from `before` to `after`, both in fp32, and are stored as `stored`.
  void count(const Tensor& before, const Tensor& after, DType stored);
  /// As `merge_adapter`, for a weight that is or will be of the type `stored`.
  void merge(const Tensor& weight, const LoraAdapter& adapter, DType stored);

  /// Throws InputError, for `who` and with `cure`, if `what` lost over a tenth of its update.
  void require_small(const std::string& who, const char* what, const char* cure) const;

 private:
  DType stored_ = DType::fp32;
  double whole_ = 0;  // the update's squared length
  double kept_ = 0;   // its dot product with what the stored weights gained
};

}  // namespace hs
