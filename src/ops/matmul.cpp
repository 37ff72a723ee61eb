#include <algorithm>

#include "kernels/fused_matmul.h"
#include "src/ops/product.h"

namespace hs {
namespace {

enum Input : uint8_t { kA, kB, kBias };

void parameter_gradients(const Product& p, const Backward& turn, const Tensor& dy) {
  const kernels::Matmul product{weight_gradient(p.shape()), in(dy), in(p.a)};
  if (p.transpose_b && queue_gradients(turn, kB, kBias, product, {dy, p.a})) return;
  const Aside aside = aside_if_leaves(turn, {kB, kBias});
  const kernels::Output db = gradient_target(turn, kB);
  p.multiplier.parameter_gradients(p.shape(), p.a, dy, db, gradient_target(turn, kBias));
}

void product_backward(const Product& p, const Backward& turn, const Tensor& slope) {
  const Tensor dy = slope ? aligned(turn.gradient()) : turn.gradient();
  if (turn.needs(kB) || turn.needs(kBias)) parameter_gradients(p, turn, dy);
  if (!turn.needs(kA)) return;
  const kernels::MatmulShape shape = input_gradient(p.shape());
  const kernels::Output da = gradient_target(turn, kA);
  if (slope) {
    const kernels::ActivatedLinearBackward args{{shape, in(dy), in(p.b), {}, da}, in(slope)};
    runtime_of(dy.context()).launch_on_gpu(args);
  } else {
    p.multiplier(shape, dy, p.b, da);
  }
}

}  // namespace

kernels::MatmulShape Product::shape() const {
  const bool batched = b.rank() > 2;
  return {.batches = count_elements({b.shape().begin(), b.shape().end() - 2}),
          .m = batched ? a.dim(-2) : count_elements({a.shape().begin(), a.shape().end() - 1}),
          .n = b.dim(transpose_b ? -2 : -1),
          .k = a.dim(-1),
          .transpose_b = transpose_b};
}

Tensor Product::room_for_result() const {
  Shape result = a.shape();
  result.back() = shape().n;
  return uninitialized(a.context(), std::move(result), a.dtype());
}

Tensor Product::recorded(const Op& op, const Tensor& y, const Tensor& slope) const {
  return record(op.name, {a, b, bias}, y, [self = *this, slope](const Backward& turn) {
    product_backward(self, turn, slope);
  });
}

Tensor Product::compute(const Op& op, const Tensor& slope) const {
  const Tensor y = room_for_result();
  multiplier(shape(), a, b, out(y), bias);
  return recorded(op, y, slope);
}

DType check_linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const DType dtype = result_type(kLinear, {x, weight}, {bias});
  require(x.rank() > 0 && weight.rank() == 2 && weight.dim(1) == x.dim(-1), kLinear.name,
          "weight has shape ", weight.shape(), ", but must be [out, in] for x of shape ",
          x.shape());
  if (bias) {
    require(bias.shape() == Shape{weight.dim(0)}, kLinear.name, "bias has shape ", bias.shape(),
            ", but weight has ", weight.dim(0), " rows");
  }
  return dtype;
}

Product linear_product(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const DType dtype = check_linear(x, weight, bias);
  return {autocast_to(x, dtype), autocast_to(weight, dtype), autocast_to(bias, dtype)};
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return linear_product(x, weight, bias).compute(kLinear);
}

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  const DType dtype = result_type(kMatmul, {a, b});
  require(a.rank() >= 2 && b.rank() >= 2 && a.dim(-1) == b.dim(options.transpose_b ? -1 : -2),
          kMatmul.name, "cannot multiply ", a.shape(), " by ",
          options.transpose_b ? "the transpose of " : "", b.shape());
  require(b.rank() == 2 || std::equal(a.shape().begin(), a.shape().end() - 2, b.shape().begin(),
                                      b.shape().end() - 2),
          kMatmul.name, "the leading sizes of ", a.shape(), " and ", b.shape(), " differ");
  return Product{autocast_to(a, dtype), autocast_to(b, dtype), {}, options.transpose_b}.compute(
      kMatmul);
}

}  // namespace hs
