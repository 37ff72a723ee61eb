#include "kernels/softmax.h"

#include "src/ops/op.h"

namespace hs {

Tensor softmax(const Tensor& x) {
  const DType dtype = result_type(kSoftmax, {x});
  const int64_t rows = count_rows(kSoftmax, x);
  const Tensor y = uninitialized(x.context(), x.shape(), dtype);
  launch(x.context(), kernels::SoftmaxForward{in(x), out(y), rows, x.dim(-1)});

  return record(kSoftmax.name, {x}, y, [y, rows](const Backward& turn) {
    launch(y.context(), kernels::SoftmaxBackward{in(y), in(turn.gradient()),
                                                 gradient_target(turn, 0), rows, y.dim(-1)});
  });
}

}  // namespace hs
