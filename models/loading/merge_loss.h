#pragma once

#include <string>

#include "halfstep/linear.h"

namespace hs {

/// Merges adapters, and measures how much of their update is rounded away when the sum is stored.
/// A light fine-tune moves most weights by less than half a step of bf16.
class MergeLoss {
 public:
  /// As `merge_adapter`, for a weight that is or will be of the type `stored`.
  void merge(const Tensor& weight, const LoraAdapter& adapter, DType stored);

  /// Throws InputError, for `who` and with `cure`, if over a tenth of the update was lost.
  void require_small(const std::string& who, const char* cure) const;

 private:
  DType stored_ = DType::fp32;
  double whole_ = 0;  // the update's squared length
  double kept_ = 0;   // its dot product with what the stored weights gained
};

}  // namespace hs
