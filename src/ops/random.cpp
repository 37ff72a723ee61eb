#include "kernels/random.h"

#include "kernels/sample.h"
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

Tensor ops::sample_class(const Tensor& logits, double fraction, const SampleOptions& options) {
  const Op& op = kSampleClass;
  result_type(op, {logits});
  const int64_t classes = logits.size();
  require(logits.rank() == 1 && classes > 0 && classes <= 1 << 24, op.name, "logits has shape ",
          logits.shape(), ", but must be [classes], with 1 to 2^24 of them");
  require(fraction >= 0 && fraction < 1, op.name, "fraction is ", fraction,
          ", but must be at least 0 and under 1");
  require(options.temperature >= 0 && options.top_k >= 0 && options.top_p > 0 && options.top_p <= 1,
          op.name, "temperature and top_k must be at least 0, and top_p above 0 and at most 1");
  const int64_t top_k = options.top_k > 0 ? std::min(options.top_k, classes) : classes;
  Tensor drawn = uninitialized(logits.context(), {1}, DType::int32);
  launch(logits.context(), kernels::Sample{in(logits), 1, classes, static_cast<int32_t>(classes),
                                           options.temperature, static_cast<int32_t>(top_k),
                                           options.top_p, data<int32_t>(drawn), fraction});
  return drawn;
}

}  // namespace hs
