#include <algorithm>

#include "kernels/copy.h"
#include "src/autograd/tape.h"
#include "src/ops/strided.h"

namespace hs {
namespace {

Tensor cast_integers(const Tensor& x, DType dtype) {
  using namespace kernels::functions;
  Tensor y = uninitialized(x.context(), x.shape(), dtype);
  launch_elementwise(x.context(), {dtype == DType::int32 ? Any{FloatToInt{}} : Any{IntToFloat{}},
                                   x.shape(),
                                   {broadcast_input(x, x.shape())},
                                   {out_bits(y)}});
  return y;
}

}  // namespace

Tensor reshape(const Tensor& x, Shape shape) {
  const Shape asked = shape;
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    require(std::ranges::count(shape, -1) == 1, "reshape", "only one size of ", asked,
            " may be -1");
    *open = 1;
    *open = x.size() / std::max<int64_t>(count_elements(shape), 1);
  }
  require(count_elements(shape) == x.size(), "reshape", "cannot view ", x.shape(), " as ", asked);
  // The elements keep their order, and so does their gradient: there is nothing to record.
  return TensorParts::with_slot(view_of(x, std::move(shape)),
                                will_record({x}) ? TensorParts::slot(x) : nullptr);
}

Tensor slice(const Tensor& x, int64_t begin, int64_t end) {
  require(x.rank() > 0 && 0 <= begin && begin <= end && end <= x.dim(0), "slice", "rows ", begin,
          " to ", end, " are not within shape ", x.shape());
  if (end - begin == x.dim(0)) return reshape(x, x.shape());
  Shape shape = x.shape();
  shape[0] = end - begin;
  const int64_t offset = begin * (x.size() / x.dim(0));
  Tensor y = view_of(x, std::move(shape), offset);
  if (!x.requires_grad()) return y;

  return record("slice", {x}, y, [offset, size = x.size()](const Backward& node) {
    const Tensor& dy = node.gradient();
    const kernels::Output dx = gradient_target(node, 0);
    if (!dx.accumulate) launch(dy.context(), kernels::Fill{dx, size, 0});
    launch(dy.context(), kernels::Convert{in(dy), advance(dx, offset), dy.size()});
  });
}

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (x.dtype() == DType::int32 || dtype == DType::int32) return cast_integers(x, dtype);
  return record("cast", {x}, copy_of(x, dtype),
                [](const Backward& node) { node.accumulate(0, node.gradient()); });
}

}  // namespace hs
