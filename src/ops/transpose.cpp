#include "kernels/transpose.h"

#include <algorithm>

#include "src/ops/op.h"

namespace hs {
namespace {

void exchange_axes(const Tensor& x, int low, int high, kernels::Output y) {
  const auto axis = x.shape().begin();
  launch(x.context(),
         kernels::Transpose{.x = in(x),
                            .y = y,
                            .size = x.size(),
                            .first = axis[low],
                            .middle = count_elements({axis + low + 1, axis + high}),
                            .second = axis[high],
                            .inner = count_elements({axis + high + 1, x.shape().end()})});
}

}  // namespace

Tensor transpose(const Tensor& x, int first, int second) {
  const DType dtype = result_type(kTranspose, {x});
  int low = static_cast<int>(resolve_axis(kTranspose.name, x.shape(), first));
  int high = static_cast<int>(resolve_axis(kTranspose.name, x.shape(), second));
  if (low == high) return x;
  if (low > high) std::swap(low, high);
  Shape shape = x.shape();
  std::swap(shape[low], shape[high]);
  const Tensor y = uninitialized(x.context(), std::move(shape), dtype);
  exchange_axes(x, low, high, out(y));

  return record(kTranspose.name, {x}, y, [low, high](const Backward& turn) {
    exchange_axes(turn.gradient(), low, high, gradient_target(turn, 0));
  });
}

}  // namespace hs
