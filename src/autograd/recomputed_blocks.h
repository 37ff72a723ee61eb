// With recomputation, most of what is left of the activations is the blocks' inputs. Nothing reads
// those between the two passes, so they can wait in idle gradients or in the host's memory.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "halfstep/tensor.h"

namespace hs {

/// Recomputes the blocks of one forward pass, each of which takes the results of the one before.
class RecomputedBlocks {
 public:
  using Tensors = std::vector<Tensor>;

  /// The FLOPs that a block must do for each byte of its input, for a copy to cost next to nothing.
  struct Thresholds {
    double to_gradients;
    double to_host;
  };

  explicit RecomputedBlocks(const Context& context);
  RecomputedBlocks(Context context, Thresholds thresholds);

  Tensors run(Tensors input, std::function<Tensors(const Tensors&)> block);

 private:
  class Input;

  Context context_;
  Thresholds thresholds_;
  std::weak_ptr<Input> last_input_;
  double last_flops_ = 0;
};

}  // namespace hs
