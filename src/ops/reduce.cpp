#include "kernels/reduce.h"

#include "kernels/argmax.h"
#include "src/ops/strided.h"

namespace hs {
namespace {

/// Takes `axis` out of `shape`, and returns how it lay among the others.
kernels::Axis remove_axis(const Op& op, Shape& shape, int axis) {
  const size_t along = resolve_axis(op.name, shape, axis);
  const kernels::Axis place = around(shape, along);
  shape.erase(shape.begin() + static_cast<int64_t>(along));
  return place;
}

/// Along `axis`, or over everything.
Tensor reduce(const Op& op, const Tensor& x, std::optional<int> axis, Reduction reduction) {
  const DType dtype = result_type(op, {x});
  Shape shape = axis ? x.shape() : Shape{x.size()};
  const kernels::Axis place = remove_axis(op, shape, axis.value_or(0));
  const float factor = reduction == Reduction::mean ? 1 / static_cast<float>(place.length) : 1;
  const Tensor y = uninitialized(x.context(), std::move(shape), dtype);
  launch(x.context(), kernels::Sum{in(x), out(y), place, factor});

  return record(op.name, {x}, y, [place, factor](const Backward& node) {
    const Tensor& dy = node.gradient();
    launch_elementwise(dy.context(), {kernels::functions::Mul{},
                                      {place.outer, place.length, place.inner},
                                      {{in(dy), {place.inner, 0, 1}}, {.constant = factor}},
                                      {gradient_target(node, 0)}});
  });
}

}  // namespace

Tensor sum(const Tensor& x) { return reduce(kSum, x, std::nullopt, Reduction::sum); }

Tensor sum(const Tensor& x, int axis) { return reduce(kSum, x, axis, Reduction::sum); }

Tensor mean(const Tensor& x) { return reduce(kMean, x, std::nullopt, Reduction::mean); }

Tensor mean(const Tensor& x, int axis) { return reduce(kMean, x, axis, Reduction::mean); }

Tensor ops::argmax(const Tensor& x, int axis) {
  result_type(kArgmax, {x});
  Shape shape = x.shape();
  const auto [outer, length, inner] = remove_axis(kArgmax, shape, axis);
  require(length > 0 && length <= INT32_MAX, kArgmax.name, "axis ", axis, " of shape ", x.shape(),
          " must have from 1 to 2^31 - 1 elements");
  const Tensor rows = inner == 1 ? x : transpose(view_of(x, {outer, length, inner}), 1, 2);
  Tensor columns = uninitialized(x.context(), std::move(shape), DType::int32);
  launch(x.context(), kernels::Argmax{in(rows), data<int32_t>(columns), outer * inner, length});
  return columns;
}

Tensor repeat(const Tensor& x, int axis, int64_t count) {
  result_type(kRepeat, {x});
  require(axis >= -x.rank() - 1 && axis <= x.rank(), kRepeat.name, "cannot put a new axis ", axis,
          " into shape ", x.shape());
  Shape shape = x.shape();
  const auto added = shape.insert(shape.begin() + (axis < 0 ? axis + x.rank() + 1 : axis), 1);
  const Tensor once = reshape(x, shape);
  *added = count;
  return broadcast_to(once, shape);
}

}  // namespace hs
