#pragma once

#include <vector>

#include "halfstep/tensor.h"
#include "kernels/fused_matmul.h"

namespace hs {

/// Linear layers' gradients that wait for others, to share a launch beside the main lane.
class GradientQueue {
 public:
  explicit GradientQueue(Context context) : context_(std::move(context)) {}

  bool takes(const kernels::LayerGradients& layer) const;
  /// `operands` are the tensors that `layer` points into.
  void add(const kernels::LayerGradients& layer, const std::vector<Tensor>& operands);
  bool will_write(const Tensor& gradient) const;
  void flush();

 private:
  Context context_;
  kernels::GatheredGradients gathered_;
  std::vector<Tensor> operands_;
  int64_t bytes_ = 0;
};

}  // namespace hs
