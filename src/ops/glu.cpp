#include "kernels/glu.h"

#include "src/ops/op.h"

namespace hs {
namespace {

Tensor glu(const Op& op, kernels::GateFunction f, const Tensor& x) {
  const DType dtype = result_type(op, {x});
  const int64_t rows = count_rows(op, x);
  require(x.dim(-1) % 2 == 0, op.name, "x has shape ", x.shape(),
          ", but its last dimension must be even: the gate, then the value");
  Shape shape = x.shape();
  const int64_t width = shape.back() /= 2;
  const Tensor y = uninitialized(x.context(), std::move(shape), dtype);
  launch(x.context(), kernels::GluForward{f, in(x), out(y), rows, width});

  return record(op.name, {x}, y, [f, x, rows, width](const Backward& node) {
    launch(x.context(), kernels::GluBackward{f, in(x), in(node.gradient()),
                                             gradient_target(node, 0), rows, width});
  });
}

}  // namespace

Tensor swiglu(const Tensor& x) { return glu({"swiglu"}, kernels::kSiluGate, x); }

Tensor ops::geglu(const Tensor& x) { return glu({"geglu"}, kernels::kGeluTanhGate, x); }

Tensor ops::geglu_erf(const Tensor& x) { return glu({"geglu_erf"}, kernels::kGeluGate, x); }

}  // namespace hs
