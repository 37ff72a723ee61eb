#include "kernels/reduce.h"

#include "src/ops/op.h"

namespace hs {
namespace {

/// Along `axis`, or over everything.
Tensor reduce(const Op& op, const Tensor& x, std::optional<int> axis, Reduction reduction) {
  const DType dtype = result_type(op, {x});
  kernels::Axis around{.length = x.size()};
  Shape shape;
  if (axis) {
    shape = x.shape();
    const auto at = shape.begin() + static_cast<int64_t>(resolve_axis(op.name, shape, *axis));
    around = {count_elements({shape.begin(), at}), *at, count_elements({at + 1, shape.end()})};
    shape.erase(at);
  }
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

}  // namespace hs
