#pragma once

#include <utility>
#include <vector>

#include "halfstep/tensor.h"
#include "kernels/copy_blocks.h"
#include "kernels/fused_matmul.h"
#include "kernels/reduce.h"

namespace hs {

/// Leaves' gradients that wait for others of their kind, to share a launch beside the main stream.
/// Each comes with the tensors that it points into.
class GradientQueue {
 public:
  explicit GradientQueue(Context context) : context_(std::move(context)) {}

  bool takes(const kernels::LayerGradients& layer) const;
  void add(const kernels::LayerGradients& layer, const std::vector<Tensor>& operands);
  void add(const kernels::PartSum& sum, const std::vector<Tensor>& operands);
  /// It runs after the products that were added before it.
  void add(const kernels::BlockCopy& copy, const std::vector<Tensor>& operands);
  bool will_write(const Tensor& gradient) const;
  void flush();

 private:
  void launch_layers(const kernels::GroupedGemm& gathered) const;

  Context context_;
  const kernels::GroupedGemmKernel* kernel_ = nullptr;
  kernels::GroupedGemm gathered_;
  kernels::GatheredSums sums_;
  std::vector<kernels::BlockCopy> copies_;
  std::vector<Tensor> operands_;
  int64_t bytes_ = 0;
};

}  // namespace hs
