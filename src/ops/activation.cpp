#include "kernels/activation.h"

#include "src/ops/op.h"

namespace hs {
namespace {

using kernels::Nonlinearity;

Tensor activate(const Op& op, Nonlinearity f, const Tensor& x) {
  const DType dtype = result_type(op, {x});
  const Tensor y = uninitialized(x.context(), x.shape(), dtype);
  launch(x.context(), kernels::Activate{.f = f, .x = in(x), .y = out(y), .size = x.size()});

  // ReLU's derivative shows in its output, which the next op is likely to keep anyway.
  return record(op.name, {x}, y,
                [f, saved = f == Nonlinearity::relu ? y : x](const Backward& node) {
                  launch(saved.context(), kernels::Activate{.f = f,
                                                            .x = in(saved),
                                                            .dy = in(node.gradient()),
                                                            .y = gradient_target(node, 0),
                                                            .size = saved.size()});
                });
}

}  // namespace

Tensor relu(const Tensor& x) { return activate({"relu"}, Nonlinearity::relu, x); }

Tensor gelu(const Tensor& x) { return activate({"gelu"}, Nonlinearity::gelu, x); }

Tensor gelu_tanh(const Tensor& x) { return activate({"gelu_tanh"}, Nonlinearity::gelu_tanh, x); }

}  // namespace hs
