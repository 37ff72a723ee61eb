#include "src/ops/strided.h"

#include <algorithm>
#include <array>

#include "kernels/reduce.h"

namespace hs {
namespace {

using kernels::StridedOperands;

struct WalkedAxis {
  /// Whether every operand steps from the end of this axis straight into `outer`.
  bool continues_into(const WalkedAxis& outer) const {
    return std::ranges::equal(strides, outer.strides,
                              [&](int64_t own, int64_t next) { return own * size == next; });
  }

  int64_t size;
  std::array<int64_t, StridedOperands::kOutput + 1> strides;
};

/// The fewest axes that make the same walk, the innermost first.
std::vector<WalkedAxis> collapse_axes(const ElementwiseLaunch& work) {
  const Strides contiguous = contiguous_strides(work.shape);
  std::vector<WalkedAxis> axes;
  for (size_t axis = work.shape.size(); axis-- > 0;) {
    if (work.shape[axis] == 1) continue;
    WalkedAxis next{.size = work.shape[axis]};
    for (size_t i = 0; i < work.inputs.size(); ++i) {
      if (work.inputs[i].elements.data) next.strides[i] = work.inputs[i].strides[axis];
    }
    next.strides[StridedOperands::kDy] = contiguous[axis];
    next.strides[StridedOperands::kOutput] =
        (work.y.strides.empty() ? contiguous : work.y.strides)[axis];

    if (!axes.empty() && axes.back().continues_into(next)) {
      axes.back().size *= next.size;
    } else {
      axes.push_back(next);
    }
  }
  // The kernel writes rows of consecutive elements, if only of one.
  if (axes.empty() || axes.front().strides[StridedOperands::kOutput] != 1)
    axes.insert(axes.begin(), {1});
  return axes;
}

/// Each run of neighbouring axes that `whole` has and `shape` repeats, in the tensor that is left
/// when the runs before it have been summed.
std::vector<kernels::Axis> repeated_runs(const Shape& whole, const Shape& shape) {
  Shape padded = shape;
  padded.insert(padded.begin(), whole.size() - shape.size(), 1);
  std::vector<kernels::Axis> runs;
  for (size_t first = 0, end = 0; first < whole.size(); first = end + 1) {
    int64_t length = 1;
    for (end = first; end < whole.size() && padded[end] == 1; ++end) length *= whole[end];
    if (length == 1) continue;
    runs.push_back({count_elements({padded.begin(), padded.begin() + static_cast<int64_t>(first)}),
                    length,
                    count_elements({whole.begin() + static_cast<int64_t>(end), whole.end()})});
  }
  return runs;
}

}  // namespace

kernels::Input in_bits(const Tensor& tensor) {
  return {address_to_read(tensor), tensor.dtype() == DType::int32 ? DType::fp32 : tensor.dtype()};
}

kernels::Output out_bits(const Tensor& tensor) {
  return {address_of(tensor), tensor.dtype() == DType::int32 ? DType::fp32 : tensor.dtype()};
}

StridedInput broadcast_input(const Tensor& tensor, const Shape& shape) {
  return {in_bits(tensor), broadcast_strides(tensor.shape(), shape.size())};
}

void launch_elementwise(const Context& context, const ElementwiseLaunch& work) {
  const int64_t size = count_elements(work.shape);
  if (size == 0) return;
  const std::vector<WalkedAxis> axes = collapse_axes(work);
  require(axes.size() <= StridedOperands::kMostAxes, "Tensor", "an op over shape ", work.shape,
          " has ", axes.size(), " axes that cannot be merged, over the limit of ",
          StridedOperands::kMostAxes);

  StridedOperands operands{
      .axes = static_cast<int>(axes.size()), .rows = size / axes[0].size, .y = work.y.elements};
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    operands.sizes[axis] = axes[axis].size;
    for (int i = 0; i <= StridedOperands::kOutput; ++i)
      operands.strides[i][axis] = axes[axis].strides[i];
  }
  for (size_t i = 0; i < work.inputs.size(); ++i) {
    operands.inputs[i] = work.inputs[i].elements;
    operands.constants[i] = work.inputs[i].constant;
  }
  operands.inputs[StridedOperands::kDy] = work.dy;
  launch(context, kernels::Elementwise{work.function, work.gradient_of, operands});
}

void sum_over_repeats(const Backward& node, size_t input, const Shape& shape,
                      const Tensor& gradient) {
  if (!node.needs(input)) return;
  if (gradient.size() == count_elements(shape)) {
    node.accumulate(input, gradient);
    return;
  }
  const Context& context = gradient.context();
  const SideStream side = side_stream_if_leaves(node, {input});
  const std::vector<kernels::Axis> runs = repeated_runs(gradient.shape(), shape);
  Tensor partial = gradient;
  for (const kernels::Axis& run : std::span{runs}.first(runs.size() - 1)) {
    const Tensor summed = uninitialized(context, {run.outer, run.inner}, DType::fp32);
    launch(context, kernels::Sum{in(partial), out(summed), run});
    partial = summed;
  }
  launch(context, kernels::Sum{in(partial), gradient_target(node, input), runs.back()});
}

}  // namespace hs
