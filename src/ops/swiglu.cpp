#include "kernels/swiglu.h"

#include "src/ops/op.h"

namespace hs {

Tensor swiglu(const Tensor& x) {
  const DType dtype = result_type(kSwiglu, {x});
  const int64_t rows = count_rows(kSwiglu, x);
  require(x.dim(-1) % 2 == 0, kSwiglu.name, "x has shape ", x.shape(),
          ", but its last dimension must be even: the gate, then the value");
  Shape shape = x.shape();
  const int64_t width = shape.back() /= 2;
  const Tensor y = uninitialized(x.context(), std::move(shape), dtype);
  launch(x.context(), kernels::SwigluForward{in(x), out(y), rows, width});

  return record(kSwiglu.name, {x}, y, [x, rows, width](const Backward& node) {
    launch(x.context(), kernels::SwigluBackward{in(x), in(node.gradient()),
                                                gradient_target(node, 0), rows, width});
  });
}

}  // namespace hs
