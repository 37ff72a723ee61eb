// Ops that copy elements to other places. They take int32 tensors too.
#include <algorithm>
#include <numeric>

#include "kernels/copy.h"
#include "kernels/embedding.h"
#include "kernels/gather.h"
#include "src/ops/strided.h"

namespace hs {
namespace {

DType moved_type(const Op& op, const std::vector<Tensor>& tensors) {
  require_one_context(op, tensors);
  const auto is_int32 = [](const Tensor& x) { return x.dtype() == DType::int32; };
  return std::ranges::all_of(tensors, is_int32) ? DType::int32 : result_type(op, tensors);
}

Tensor record_unless_int32(const Op& op, const std::vector<Tensor>& inputs, const Tensor& y,
                           BackwardFunction backward) {
  return y.dtype() == DType::int32 ? y : record(op.name, inputs, y, std::move(backward));
}

void copy(const Context& context, const Shape& shape, StridedInput from, StridedOutput to) {
  launch_elementwise(context,
                     {kernels::functions::Copy{}, shape, {std::move(from)}, std::move(to)});
}

std::vector<int64_t> permuted(const std::vector<int64_t>& values,
                              const std::vector<size_t>& order) {
  std::vector<int64_t> result(order.size());
  std::ranges::transform(order, result.begin(), [&](size_t axis) { return values[axis]; });
  return result;
}

void copy_permuted(const Tensor& x, const std::vector<size_t>& order, kernels::Output y) {
  copy(x.context(), permuted(x.shape(), order),
       {in_bits(x), permuted(contiguous_strides(x.shape()), order)}, {y});
}

Tensor permute_axes(const Op& op, const Tensor& x, const std::vector<size_t>& order) {
  const DType dtype = moved_type(op, {x});
  if (std::ranges::is_sorted(order)) return x;
  const Tensor y = uninitialized(x.context(), permuted(x.shape(), order), dtype);
  copy_permuted(x, order, out_bits(y));

  std::vector<size_t> inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = i;
  return record_unless_int32(op, {x}, y, [inverse](const Backward& node) {
    copy_permuted(node.gradient(), inverse, gradient_target(node, 0));
  });
}

/// A range along one axis of a contiguous tensor.
class Slab {
 public:
  Slab(const Shape& whole, size_t axis, int64_t begin, int64_t end)
      : shape_(whole), strides_(contiguous_strides(whole)), offset_(begin * strides_[axis]) {
    shape_[axis] = end - begin;
  }

  const Shape& shape() const { return shape_; }

  void read(const Tensor& whole, kernels::Output part) const {
    copy(whole.context(), shape_, {advance(in_bits(whole), offset_), strides_}, {part});
  }

  void write(const Tensor& part, kernels::Output whole) const {
    copy(part.context(), shape_, broadcast_input(part, shape_),
         {advance(whole, offset_), strides_});
  }

 private:
  Shape shape_;
  Strides strides_;
  int64_t offset_;
};

bool differ_only_along(Shape a, const Shape& b, size_t axis) {
  if (a.size() == b.size()) a[axis] = b[axis];
  return a == b;
}

}  // namespace

Tensor transpose(const Tensor& x, int first, int second) {
  require_one_context(kTranspose, {x});
  std::vector<size_t> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  const size_t a = resolve_axis(kTranspose.name, x.shape(), first);
  const size_t b = resolve_axis(kTranspose.name, x.shape(), second);
  std::swap(order[a], order[b]);
  return permute_axes(kTranspose, x, order);
}

Tensor concat_as(DType dtype, const std::vector<Tensor>& tensors, int axis) {
  Shape shape = tensors[0].shape();
  const size_t along = resolve_axis(kConcat.name, shape, axis);
  shape[along] = 0;
  for (const Tensor& x : tensors) {
    require(differ_only_along(shape, x.shape(), along), kConcat.name, "shapes ", tensors[0].shape(),
            " and ", x.shape(), " may differ only along axis ", axis);
    shape[along] += x.shape()[along];
  }

  const Tensor y = uninitialized(tensors[0].context(), shape, dtype);
  std::vector<Slab> slabs;
  int64_t begin = 0;
  for (const Tensor& x : tensors) {
    slabs.emplace_back(shape, along, begin, begin + x.shape()[along]).write(x, out_bits(y));
    begin += x.shape()[along];
  }
  return record_unless_int32(kConcat, tensors, y, [slabs](const Backward& node) {
    for (size_t i = 0; i < slabs.size(); ++i) {
      if (node.needs(i)) slabs[i].read(node.gradient(), gradient_target(node, i));
    }
  });
}

namespace ops {

Tensor permute(const Tensor& x, const std::vector<int>& axes) {
  require_one_context(kPermute, {x});
  std::vector<size_t> order(axes.size());
  std::ranges::transform(axes, order.begin(),
                         [&](int axis) { return resolve_axis(kPermute.name, x.shape(), axis); });
  std::vector<size_t> each_once(x.rank());
  std::iota(each_once.begin(), each_once.end(), 0);
  require(std::ranges::is_permutation(order, each_once), kPermute.name, "the axes ",
          Shape{axes.begin(), axes.end()}, " must name each axis of shape ", x.shape(), " once");
  return permute_axes(kPermute, x, order);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  const DType dtype = moved_type(kBroadcastTo, {x});
  require(broadcast_shapes(x.shape(), shape) == shape, kBroadcastTo.name, "shape ", x.shape(),
          " does not broadcast to ", shape);
  if (count_elements(shape) == x.size()) return reshape(x, shape);
  const Tensor y = uninitialized(x.context(), shape, dtype);
  copy(x.context(), shape, broadcast_input(x, shape), {out_bits(y)});
  return record_unless_int32(kBroadcastTo, {x}, y, [original = x.shape()](const Backward& node) {
    sum_over_repeats(node, 0, original, node.gradient());
  });
}

Tensor slice_axis(const Tensor& x, int axis, int64_t begin, int64_t end) {
  const DType dtype = moved_type(kSliceAxis, {x});
  const size_t along = resolve_axis(kSliceAxis.name, x.shape(), axis);
  require(0 <= begin && begin <= end && end <= x.shape()[along], kSliceAxis.name, begin, " to ",
          end, " is not within axis ", axis, " of shape ", x.shape());
  if (along == 0) return slice(x, begin, end);

  const Slab slab{x.shape(), along, begin, end};
  const Tensor y = uninitialized(x.context(), slab.shape(), dtype);
  slab.read(x, out_bits(y));
  return record_unless_int32(kSliceAxis, {x}, y, [slab, size = x.size()](const Backward& node) {
    const kernels::Output dx = gradient_target(node, 0);
    if (!dx.accumulate) launch(node.gradient().context(), kernels::Fill{dx, size, 0});
    slab.write(node.gradient(), dx);
  });
}

std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int axis) {
  require_one_context(kSplit, {x});
  const int64_t length = x.shape()[resolve_axis(kSplit.name, x.shape(), axis)];
  const bool each_fits =
      std::ranges::all_of(sizes, [&](int64_t size) { return size >= 0 && size <= length; });
  require(each_fits && std::reduce(sizes.begin(), sizes.end()) == length, kSplit.name, "the sizes ",
          sizes, " must add up to ", length, ", the size of axis ", axis, " of shape ", x.shape());
  std::vector<Tensor> parts;
  int64_t begin = 0;
  for (const int64_t size : sizes) {
    parts.push_back(slice_axis(x, axis, begin, begin + size));
    begin += size;
  }
  return parts;
}

Tensor concat(const std::vector<Tensor>& tensors, int axis) {
  require(!tensors.empty(), kConcat.name, "needs at least one tensor");
  return concat_as(moved_type(kConcat, tensors), tensors, axis);
}

Tensor gather(const Tensor& x, int axis, const Tensor& indices) {
  const DType dtype = moved_type(kGather, {x});
  require_indices(kGather, "indices", indices, x);
  const size_t along = resolve_axis(kGather.name, x.shape(), axis);
  require(differ_only_along(x.shape(), indices.shape(), along), kGather.name, "indices has shape ",
          indices.shape(), ", which may differ from ", x.shape(), " only along axis ", axis);
  require(x.size() > 0 || indices.size() == 0, kGather.name, "axis ", axis, " of shape ", x.shape(),
          " is empty");
  require(std::max(x.size(), indices.size()) <= INT32_MAX, kGather.name,
          "takes tensors of fewer than 2^31 elements");

  const Context& context = x.context();
  const Tensor y = uninitialized(context, indices.shape(), dtype);
  const Tensor sources = uninitialized(context, indices.shape(), DType::int32);
  launch(context, kernels::Gather{in_bits(x), around(x.shape(), along), data<int32_t>(indices),
                                  indices.shape()[along], out_bits(y), data<int32_t>(sources),
                                  state_of(context).errors.word(DeviceCheck::gather_index)});

  // As a table of one column, whose backward adds up repeated indices in a fixed order.
  return record_unless_int32(kGather, {x}, y, [sources, size = x.size()](const Backward& node) {
    launch(sources.context(),
           kernels::EmbeddingBackward{{data<int32_t>(sources), sources.size(), size, 1},
                                      in(node.gradient()),
                                      gradient_target(node, 0)});
  });
}

Tensor arange(const Context& context, int64_t count) {
  require(count >= 0 && count <= INT32_MAX, "arange", "count is ", count,
          ", but must be from 0 to 2^31 - 1");
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  return constant(context, {count}, values, DType::int32);
}

}  // namespace ops
}  // namespace hs
