#include "kernels/random.h"

#include "src/ops/op.h"

namespace hs {
namespace {

DeviceArray<kernels::RandomKey> draw_key(const Context& context) {
  DeviceArray<kernels::RandomKey> key{context, 1};
  launch(context,
         kernels::DrawKey{state_of(context).random.state(), key.data(), context.ranks().rank()});
  return key;
}

}  // namespace

DropoutDraw::DropoutDraw(const Op& op, const Context& context, float rate) : rate_(rate) {
  require(rate >= 0 && rate < 1, op.name, "the dropout rate is ", rate,
          ", but must be at least 0 and under 1");
  if (rate > 0 && modes_of(context).dropout) key_ = draw_key(context);
}

Tensor randn(const Context& context, Shape shape, float deviation, DType dtype) {
  require(dtype != DType::int32, "randn", "makes floating-point tensors, not int32");
  const auto key = draw_key(context);
  Tensor y = uninitialized(context, std::move(shape), dtype);
  launch(context, kernels::FillNormal{key.data(), out(y), y.size(), deviation});
  return y;
}

Tensor dropout(const Tensor& x, float rate) {
  const DType dtype = result_type(kDropout, {x});
  const DropoutDraw draw{kDropout, x.context(), rate};
  if (draw.rate() == 0) return x;
  const Tensor y = uninitialized(x.context(), x.shape(), dtype);
  launch(x.context(), kernels::Dropout{draw.key(), in(x), out(y), x.size(), rate});

  return record(kDropout.name, {x}, y, [draw](const Backward& node) {
    const Tensor& dy = node.gradient();
    launch(dy.context(),
           kernels::Dropout{draw.key(), in(dy), gradient_target(node, 0), dy.size(), draw.rate()});
  });
}

}  // namespace hs
