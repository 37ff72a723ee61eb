// In the fused forms, the first product's epilogue applies the activation. The second product's
// backward goes on through the activation, so the gradient that reaches the hidden tensor is that
// of the first product. Each form returns nothing if its kernels do not take the tensors.
#include "kernels/fused_matmul.h"
#include "kernels/matrix_vector.h"
#include "src/autograd/gradient_loans.h"
#include "src/ops/activation.h"
#include "src/ops/fp8_choice.h"
#include "src/ops/fp8_linear.h"

namespace hs {
namespace {

using kernels::Nonlinearity;

Nonlinearity nonlinearity_of(Activation activation) {
  if (activation == Activation::relu) return Nonlinearity::relu;
  return activation == Activation::gelu ? Nonlinearity::gelu : Nonlinearity::gelu_tanh;
}

kernels::GateFunction gate_of(Activation activation) {
  return activation == Activation::swiglu ? kernels::kSiluGate : kernels::kGeluTanhGate;
}

bool trains(const Product& up) { return will_record({up.a, up.b, up.bias}); }

Tensor room_for_hidden(const Product& up) {
  return room_until_backward(up.b, up.result_shape(), up.a.dtype());
}

Tensor room_for_gated(const Product& up) {
  Shape shape = up.result_shape();
  shape.back() /= 2;
  return room_until_backward(up.b, std::move(shape), up.a.dtype());
}

/// A stand-in for the product that gives the hidden tensor's gradient, to ask a kernel about.
kernels::Matmul hidden_gradient(const Product& down) {
  return {input_gradient(down.shape()), in(down.a), in(down.b), {}, out(down.a)};
}

Tensor fuse_activation(const Product& up, const FeedForward& weights, Nonlinearity f) {
  const Context& context = up.a.context();
  const Tensor hidden = room_for_hidden(up);
  kernels::ActivatedLinear first{up.into(hidden), f};
  if (!can_fuse(context, first)) return {};
  Product down = linear_product(hidden, weights.down_weight, weights.down_bias);
  if (!can_fuse(context, kernels::ActivatedLinearBackward{hidden_gradient(down)})) return {};

  const Tensor slope = trains(up) ? room_for_hidden(up) : Tensor{};
  const DropoutDraw draw{kDropout, context, weights.dropout};
  first.slope = out(slope);
  first.dropout_key = draw.key();
  first.dropout = draw.rate();
  state_of(context).executor.launch_on_gpu(first);
  down.a = up.recorded(kLinear, hidden);
  return down.compute(kLinear, [slope](const kernels::Matmul& product) {
    state_of(slope.context())
        .executor.launch_on_gpu(kernels::ActivatedLinearBackward{product, in(slope)});
  });
}

Tensor fuse_gate(const Product& up, const FeedForward& weights, kernels::GateFunction f) {
  const Context& context = up.a.context();
  const Tensor hidden = room_for_gated(up);
  kernels::GatedLinear first{up.into(hidden), f};
  if (!can_fuse(context, first)) return {};
  Product down = linear_product(hidden, weights.down_weight, weights.down_bias);
  if (!can_fuse(context, kernels::GatedLinearBackward{hidden_gradient(down)})) return {};

  const Tensor gate = trains(up) ? room_for_gated(up) : Tensor{};
  const Tensor value = gate && gate.dtype() == DType::fp16 ? room_for_gated(up) : Tensor{};
  first.gate = out(gate);
  first.value = out(value);
  state_of(context).executor.launch_on_gpu(first);
  down.a = up.recorded(kLinear, hidden);
  return down.compute(
      kLinear, [f, gate, other = value ? value : hidden](const kernels::Matmul& product) {
        state_of(gate.context())
            .executor.launch_on_gpu(kernels::GatedLinearBackward{product, f, in(gate), in(other)});
      });
}

/// For generation, where a tile of 128 rows would be nearly empty.
Tensor gate_one_row(const Product& up, const FeedForward& weights, kernels::GateFunction f) {
  if (up.shape().m != 1 || up.shape().n % 2 != 0 || trains(up)) return {};
  const Tensor hidden = room_for_gated(up);
  const kernels::MatrixVector first{up.into(hidden), f};
  if (!can_fuse(hidden.context(), first)) return {};
  state_of(hidden.context()).executor.launch_on_gpu(first);
  return linear(dropout(hidden, weights.dropout), weights.down_weight, weights.down_bias);
}

/// `reason` says why it is not fused.
Tensor layer_by_layer(const Tensor& product, const FeedForward& weights, Activation activation,
                      std::string_view reason) {
  state_of(product.context()).log.note("feed_forward", "activation between the matmuls", reason);
  const Tensor hidden = dropout(activate(activation, product), weights.dropout);
  return linear(hidden, weights.down_weight, weights.down_bias);
}

/// Returns nothing if the MLP stays in bf16, or is wrong in a way that `linear` will report.
Tensor in_fp8(const Product& up, const FeedForward& weights, Activation activation) {
  const kernels::HiddenActivation hidden{is_gated(activation), nonlinearity_of(activation),
                                         gate_of(activation)};
  if (!trains_in_fp8(up.a.context()) || up.shape().n % hidden.parts() != 0) return {};
  Shape shape = up.result_shape();
  shape.back() /= hidden.parts();
  // A stand-in for the hidden tensor, of which only the shape and the type are read.
  const Product down = linear_product(view_of(up.a, shape), weights.down_weight, weights.down_bias);
  if (!mlp_takes_fp8(up.a, up.b, down.b)) return {};

  ContextState& state = state_of(up.a.context());
  std::string_view reason;
  if (state.settings.kernels.matmul == KernelChoice::reference) {
    reason = state.why_reference;
  } else if (weights.dropout != 0 && modes_of(up.a.context()).dropout) {
    reason = "the FP8 kernels take no dropout";
  } else {
    state.log.note("feed_forward", "activation inside the FP8 matmuls");
    return fp8_feed_forward(up, down.b, down.bias, hidden);
  }
  return layer_by_layer(linear(up.a, up.b, up.bias), weights, activation, reason);
}

}  // namespace

Tensor feed_forward(const Tensor& x, const FeedForward& weights, Activation activation) {
  const Product up = linear_product(x, weights.up_weight, weights.up_bias);
  if (Tensor y = in_fp8(up, weights, activation)) return y;
  ContextState& state = state_of(x.context());
  const bool has_kernels = is_half(up.a.dtype()) && (up.shape().m > 1 || trains(up)) &&
                           state.executor.ask_gpu([](const auto& gpu) { return gpu.is_hopper; });
  Tensor y = is_gated(activation) ? gate_one_row(up, weights, gate_of(activation)) : Tensor{};
  std::string_view reason;
  if (has_kernels && state.settings.kernels.matmul == KernelChoice::reference) {
    reason = state.why_reference;
  } else if (has_kernels && is_gated(activation) && weights.dropout != 0 &&
             modes_of(x.context()).dropout) {
    reason = "the fused kernels take no dropout after a gated activation";
  } else if (has_kernels && x.size() > 0) {
    y = is_gated(activation) ? fuse_gate(up, weights, gate_of(activation))
                             : fuse_activation(up, weights, nonlinearity_of(activation));
    reason = "the fused kernels need widths that are multiples of 8, and aligned tensors";
  }
  if (y) {
    state.log.note("feed_forward", "activation inside the matmuls");
    return y;
  }
  return layer_by_layer(up.compute(kLinear), weights, activation, reason);
}

Tensor feed_forward(const Tensor& x, const Weight& up, const Weight& down,
                    const FeedForwardOptions& options) {
  const auto [activation, rate, hidden_scale] = options;
  if (up.adapters.empty() && down.adapters.empty() && hidden_scale == 1) {
    return feed_forward(x, {up.values, up.bias, down.values, down.bias, rate}, activation);
  }
  const Tensor hidden = dropout(activate(activation, linear(x, up)), rate);
  return linear(hidden_scale == 1 ? hidden : scale(hidden, hidden_scale), down);
}

}  // namespace hs
