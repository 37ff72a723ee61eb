// How ops launch the elementwise kernel, which also does all strided copying.
#pragma once

#include "kernels/elementwise.h"
#include "src/ops/op.h"

namespace hs {

/// Elements that lie `strides` apart or, without them, one number everywhere.
struct StridedInput {
  kernels::Input elements;
  Strides strides;
  float constant = 0;
};

struct StridedOutput {
  kernels::Output elements;
  Strides strides;  // empty if contiguous
};

/// `in` and `out` for kernels that only move elements: they take int32 as fp32, bit for bit.
kernels::Input in_bits(const Tensor& tensor);
kernels::Output out_bits(const Tensor& tensor);

/// `tensor`, repeated to fill `shape`.
StridedInput broadcast_input(const Tensor& tensor, const Shape& shape);

/// The walk over `shape` that a launch makes.
struct ElementwiseLaunch {
  kernels::functions::Any function;
  Shape shape;
  std::vector<StridedInput> inputs;
  StridedOutput y;
  /// For the gradient of an input, which also takes `dy`, contiguous.
  int gradient_of = kernels::Elementwise::kForward;
  kernels::Input dy;
};

void launch_elementwise(const Context& context, const ElementwiseLaunch& work);

/// The backward of broadcasting: gives an input of `shape` the sum of `gradient` over its repeats.
void sum_over_repeats(const Backward& node, size_t input, const Shape& shape,
                      const Tensor& gradient);

}  // namespace hs
