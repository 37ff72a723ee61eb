#include <algorithm>

#include "kernels/fused_matmul.h"
#include "src/autograd/tape.h"
#include "src/ops/multiplier.h"

namespace hs {
namespace {

using kernels::MatmulShape;
using kernels::Nonlinearity;

enum Input : uint8_t { kA, kB, kBias };

/// a [..., k] times b, plus bias, all of one type.
struct Product {
  MatmulShape shape() const {
    const bool batched = b.rank() > 2;
    return {.batches = count_elements({b.shape().begin(), b.shape().end() - 2}),
            .m = batched ? a.dim(-2) : count_elements({a.shape().begin(), a.shape().end() - 1}),
            .n = b.dim(transpose_b ? -2 : -1),
            .k = a.dim(-1),
            .transpose_b = transpose_b};
  }

  Tensor room_for_result() const {
    Shape result = a.shape();
    result.back() = shape().n;
    return uninitialized(a.context(), std::move(result), a.dtype());
  }

  /// Puts `y` on the tape. Given `slope`, a's gradient is multiplied by it.
  Tensor recorded(const Op& op, const Tensor& y, const Tensor& slope = {}) const {
    return record(op.name, {a, b, bias}, y,
                  [self = *this, slope](const Backward& turn) { self.backward(turn, slope); });
  }

  Tensor compute(const Op& op, const Tensor& slope = {}) const {
    const Tensor y = room_for_result();
    multiplier(shape(), a, b, out(y), bias);
    return recorded(op, y, slope);
  }

  void parameter_gradients(const Backward& turn, const Tensor& dy) const {
    const kernels::Matmul product{weight_gradient(shape()), in(dy), in(a)};
    if (transpose_b && queue_gradients(turn, kB, kBias, product, {dy, a})) return;
    const Aside aside = aside_if_leaves(turn, {kB, kBias});
    const kernels::Output db = gradient_target(turn, kB);
    multiplier.parameter_gradients(shape(), a, dy, db, gradient_target(turn, kBias));
  }

  void backward(const Backward& turn, const Tensor& slope) const {
    const Tensor dy = slope ? aligned(turn.gradient()) : turn.gradient();
    if (turn.needs(kB) || turn.needs(kBias)) parameter_gradients(turn, dy);
    if (!turn.needs(kA)) return;
    const kernels::Output da = gradient_target(turn, kA);
    if (slope) {
      runtime_of(a.context())
          .launch_on_gpu(kernels::ActivatedLinearBackward{
              {input_gradient(shape()), in(dy), in(b), {}, da}, in(slope)});
    } else {
      multiplier(input_gradient(shape()), dy, b, da);
    }
  }

  Tensor a;
  Tensor b;
  Tensor bias;
  bool transpose_b = true;
  Multiplier multiplier{a.context(), a.dtype()};
};

Product layer(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const DType dtype = check_linear(x, weight, bias);
  return {autocast_to(x, dtype), autocast_to(weight, dtype), autocast_to(bias, dtype)};
}

Tensor activate(Activation activation, const Tensor& x) {
  if (activation == Activation::swiglu) return swiglu(x);
  if (activation == Activation::relu) return relu(x);
  return activation == Activation::gelu ? gelu(x) : gelu_tanh(x);
}

std::optional<Nonlinearity> elementwise(Activation activation) {
  if (activation == Activation::swiglu) return std::nullopt;
  if (activation == Activation::relu) return Nonlinearity::relu;
  return activation == Activation::gelu ? Nonlinearity::gelu : Nonlinearity::gelu_tanh;
}

/// The first product writes the activation's value and its slope, and the second applies that slope
/// on the way back: the gradient of the hidden tensor is that of what went into the activation.
/// Nothing if the kernels do not take these tensors.
Tensor fused_feed_forward(const Product& up, const FeedForward& weights, Nonlinearity f) {
  Runtime& runtime = runtime_of(up.a.context());
  if (runtime.kernels().matmul == KernelChoice::reference) return {};
  const Tensor hidden = up.room_for_result();
  kernels::ActivatedLinear first{{up.shape(), in(up.a), in(up.b), in(up.bias), out(hidden)}, f};
  if (!runtime.ask_gpu([&](const auto& gpu) { return can_run(gpu, first); })) return {};
  Product down = layer(hidden, weights.down_weight, weights.down_bias);
  const kernels::ActivatedLinearBackward back{
      {input_gradient(down.shape()), in(hidden), in(down.b), {}, out(hidden)}};
  if (!runtime.ask_gpu([&](const auto& gpu) { return can_run(gpu, back); })) return {};

  const Tensor slope = will_record({up.a, up.b, up.bias}) ? up.room_for_result() : Tensor{};
  first.slope = out(slope);
  runtime.launch_on_gpu(first);
  down.a = up.recorded(kLinear, hidden);
  return down.compute(kLinear, slope);
}

}  // namespace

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

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return layer(x, weight, bias).compute(kLinear);
}

Tensor feed_forward(const Tensor& x, const FeedForward& weights, Activation activation) {
  const Product up = layer(x, weights.up_weight, weights.up_bias);
  const std::optional<Nonlinearity> f = elementwise(activation);
  Tensor fused = f ? fused_feed_forward(up, weights, *f) : Tensor{};
  runtime_of(x.context())
      .note("feed_forward",
            fused ? "activation inside the matmuls" : "activation between the matmuls");
  if (fused) return fused;
  return linear(activate(activation, up.compute(kLinear)), weights.down_weight, weights.down_bias);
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
