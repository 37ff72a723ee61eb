#include "kernels/fused_matmul.h"
#include "src/autograd/tape.h"
#include "src/ops/activation.h"
#include "src/ops/product.h"

namespace hs {
namespace {

using kernels::Nonlinearity;

std::optional<Nonlinearity> nonlinearity_of(Activation activation) {
  if (activation == Activation::swiglu) return std::nullopt;
  if (activation == Activation::relu) return Nonlinearity::relu;
  return activation == Activation::gelu ? Nonlinearity::gelu : Nonlinearity::gelu_tanh;
}

/// The first product writes the activation's value and its slope, and the second applies that slope
/// on the way back: the gradient of the hidden tensor is that of what went into the activation.
/// Nothing if the kernels do not take these tensors.
Tensor fused_feed_forward(const Product& up, const FeedForward& weights, Nonlinearity f) {
  ContextState& state = state_of(up.a.context());
  const Tensor hidden = up.room_for_result();
  kernels::ActivatedLinear first{{up.shape(), in(up.a), in(up.b), in(up.bias), out(hidden)}, f};
  if (!state.executor.ask_gpu([&](const auto& gpu) { return can_run(gpu, first); })) return {};
  Product down = linear_product(hidden, weights.down_weight, weights.down_bias);
  const kernels::ActivatedLinearBackward back{
      {input_gradient(down.shape()), in(hidden), in(down.b), {}, out(hidden)}};
  if (!state.executor.ask_gpu([&](const auto& gpu) { return can_run(gpu, back); })) return {};

  const Tensor slope = will_record({up.a, up.b, up.bias}) ? up.room_for_result() : Tensor{};
  first.slope = out(slope);
  state.executor.launch_on_gpu(first);
  down.a = up.recorded(kLinear, hidden);
  return down.compute(kLinear, slope);
}

}  // namespace

Tensor feed_forward(const Tensor& x, const FeedForward& weights, Activation activation) {
  const Product up = linear_product(x, weights.up_weight, weights.up_bias);
  ContextState& state = state_of(x.context());
  const std::optional<Nonlinearity> f = nonlinearity_of(activation);
  const bool has_kernels = f && is_half(up.a.dtype()) &&
                           state.executor.ask_gpu([](const auto& gpu) { return gpu.is_hopper; });
  std::string_view reason;
  if (has_kernels && state.settings.kernels.matmul == KernelChoice::reference) {
    reason = state.why_reference;
  } else if (has_kernels && x.size() > 0) {
    if (Tensor y = fused_feed_forward(up, weights, *f)) {
      state.log.note("feed_forward", "activation inside the matmuls");
      return y;
    }
    reason = "the fused kernels need widths that are multiples of 8, and aligned tensors";
  }
  state.log.note("feed_forward", "activation between the matmuls", reason);
  return linear(activate(activation, up.compute(kLinear)), weights.down_weight, weights.down_bias);
}

}  // namespace hs
