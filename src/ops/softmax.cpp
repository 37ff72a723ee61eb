#include "kernels/softmax.h"

#include "src/ops/op.h"

namespace hs {
namespace {

Tensor softmax_of_rows(const Op& op, const Tensor& x, bool logarithm) {
  const DType dtype = result_type(op, {x});
  const int64_t rows = count_rows(op, x);
  const Tensor y = uninitialized(x.context(), x.shape(), dtype);
  launch(x.context(), kernels::SoftmaxForward{in(x), out(y), rows, x.dim(-1), logarithm});

  return record(op.name, {x}, y, [y, rows, logarithm](const Backward& node) {
    launch(y.context(),
           kernels::SoftmaxBackward{in(y), in(node.gradient()), gradient_target(node, 0), rows,
                                    y.dim(-1), logarithm});
  });
}

}  // namespace

Tensor softmax(const Tensor& x) { return softmax_of_rows(kSoftmax, x, false); }

Tensor ops::log_softmax(const Tensor& x, int axis) {
  result_type(kLogSoftmax, {x});
  resolve_axis(kLogSoftmax.name, x.shape(), axis);
  return transpose(softmax_of_rows(kLogSoftmax, transpose(x, axis, -1), true), axis, -1);
}

}  // namespace hs
