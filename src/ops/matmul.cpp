#include <algorithm>

#include "src/autograd/tape.h"
#include "src/ops/fp8_choice.h"
#include "src/ops/fp8_linear.h"

namespace hs {
namespace {

enum ProductInput : uint8_t { kA, kB, kBias };

/// Each factor is kept only if the other one needs a gradient, so a frozen layer holds no input.
struct SavedProduct {
  kernels::MatmulShape shape;
  MatmulRecipe recipe;
  Tensor a;
  Tensor b;
  Product::FusedBackward fused;
};

void parameter_gradients(const SavedProduct& p, const Backward& node, const Tensor& dy) {
  const kernels::Matmul product{weight_gradient(p.shape), in(dy), in(p.a)};
  if (p.shape.transpose_b && queue_gradients(node, kB, kBias, product, {dy, p.a})) return;
  const SideStream side = side_stream_if_leaves(node, {kB, kBias});
  const kernels::Output db = gradient_target(node, kB);
  p.recipe.parameter_gradients(p.shape, p.a, dy, db, gradient_target(node, kBias));
}

void product_backward(const SavedProduct& p, const Backward& node) {
  const Tensor dy = p.fused ? aligned(node.gradient()) : node.gradient();
  if (node.needs(kB) || node.needs(kBias)) parameter_gradients(p, node, dy);
  if (!node.needs(kA)) return;

  const kernels::MatmulShape shape = input_gradient(p.shape);
  const kernels::Output da = gradient_target(node, kA);
  if (p.fused) {
    p.fused({shape, in(dy), in(p.b), {}, da});
  } else {
    p.recipe(shape, dy, p.b, da);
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

Shape Product::result_shape() const {
  Shape result = a.shape();
  result.back() = shape().n;
  return result;
}

Tensor Product::room_for_result() const {
  return uninitialized(a.context(), result_shape(), a.dtype());
}

Tensor Product::recorded(const Op& op, const Tensor& y, FusedBackward fused) const {
  const SavedProduct saved{shape(), recipe, b.requires_grad() ? a : Tensor{},
                           a.requires_grad() ? b : Tensor{}, std::move(fused)};
  Tensor result = record(op.name, {a, b, bias}, y,
                         [saved](const Backward& node) { product_backward(saved, node); });
  // A gated epilogue halves the width, but the gradient is still that of the product.
  if (result.requires_grad()) TensorParts::slot(result)->shape = result_shape();
  return result;
}

Tensor Product::compute(const Op& op, FusedBackward fused) const {
  const Tensor y = room_for_result();
  recipe(shape(), a, b, out(y), bias);
  return recorded(op, y, std::move(fused));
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
  const Product product = linear_product(x, weight, bias);
  return linear_takes_fp8(x, weight) ? fp8_linear(product) : product.compute(kLinear);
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
