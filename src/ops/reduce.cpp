#include "kernels/reduce.h"

#include "src/ops/op.h"

namespace hs {
namespace {

/// Takes `axis` out of `shape`, and returns how it lay among the others.
kernels::Axis remove_axis(const Op& op, Shape& shape, int axis) {
  const auto at = shape.begin() + static_cast<int64_t>(resolve_axis(op.name, shape, axis));
  const kernels::Axis around{count_elements({shape.begin(), at}), *at,
                             count_elements({at + 1, shape.end()})};
  shape.erase(at);
  return around;
}

/// Along `axis`, or over everything.
Tensor reduce(const Op& op, const Tensor& x, std::optional<int> axis, Reduction reduction) {
  const DType dtype = result_type(op, {x});
  Shape shape = axis ? x.shape() : Shape{x.size()};
  const kernels::Axis around = remove_axis(op, shape, axis.value_or(0));
  const float factor = reduction == Reduction::mean ? 1 / static_cast<float>(around.length) : 1;
  const Tensor y = uninitialized(x.context(), std::move(shape), dtype);
  launch(x.context(), kernels::Sum{in(x), out(y), around, factor});

  return record(op.name, {x}, y, [around, factor](const Backward& turn) {
    const Tensor& dy = turn.gradient();
    launch(dy.context(), kernels::Broadcast{in(dy), gradient_target(turn, 0), around, factor});
  });
}

}  // namespace

Tensor sum(const Tensor& x) { return reduce(kSum, x, std::nullopt, Reduction::sum); }

Tensor sum(const Tensor& x, int axis) { return reduce(kSum, x, axis, Reduction::sum); }

Tensor mean(const Tensor& x) { return reduce(kMean, x, std::nullopt, Reduction::mean); }

Tensor mean(const Tensor& x, int axis) { return reduce(kMean, x, axis, Reduction::mean); }

Tensor repeat(const Tensor& x, int axis, int64_t count) {
  const DType dtype = result_type(kRepeat, {x});
  require(axis >= -x.rank() - 1 && axis <= x.rank(), kRepeat.name, "cannot put a new axis ", axis,
          " into shape ", x.shape());
  Shape shape = x.shape();
  shape.insert(shape.begin() + (axis < 0 ? axis + x.rank() + 1 : axis), count);
  const Tensor y = uninitialized(x.context(), shape, dtype);
  const kernels::Axis around = remove_axis(kRepeat, shape, axis);
  launch(x.context(), kernels::Broadcast{in(x), out(y), around});

  return record(kRepeat.name, {x}, y, [around](const Backward& turn) {
    const Tensor& dy = turn.gradient();
    launch(dy.context(), kernels::Sum{in(dy), gradient_target(turn, 0), around});
  });
}

}  // namespace hs
