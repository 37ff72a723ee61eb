#include "src/ops/fp8_linear.h"

#include "src/autograd/gradient_loans.h"

namespace hs {
namespace {

using enum Fp8Format;

Tensor aligned_if_there(const Tensor& tensor) { return tensor ? aligned(tensor) : tensor; }

/// What backward keeps of a layer. Its weight and bias are the node's inputs from `first` on.
class Fp8Layer {
 public:
  Fp8Layer(Tensor weight, size_t first)
      : weight_(std::move(weight)), first_(first), weight_scale_(weight_.context(), 1) {}

  Fp8Forms forms_of_input() const { return {.plain = true, .transposed = will_record({weight_})}; }

  /// Of the input, only the transpose is kept.
  Fp8Product forward(const Fp8Matrix& x, const Tensor& bias) {
    const Fp8Matrix rounded = Fp8Matrix::of(weight_, e4m3, {.plain = true});
    weight_scale_ = rounded.scale;
    transposed_input_ = x.transposed;
    return {factor(x.plain), factor(rounded.plain), aligned_if_there(bias)};
  }

  Fp8Forms forms_of_gradient(const Backward& node, bool goes_on) const {
    return {goes_on, node.needs(first_), node.needs(first_ + 1)};
  }

  void parameter_gradients(const Backward& node, const Fp8Matrix& dy) const {
    if (dy.column_sums) add_parts(node, first_ + 1, dy.column_sums);
    if (!dy.transposed) return;
    const SideStream side = side_stream_if_leaves(node, {first_});
    const Fp8Product product{*dy.transposed, factor(transposed_input_)};
    launch(weight_.context(), product.into(gradient_target(node, first_)));
  }

  /// The weight is rounded again, since keeping it would take another byte for each parameter.
  Fp8Product input_gradient(const Fp8Matrix& dy) const {
    const Fp8Matrix rounded = Fp8Matrix::of(weight_, e4m3, {.transposed = true}, weight_scale_);
    return {factor(dy.plain), factor(rounded.transposed)};
  }

  /// For the layer that reads the node's first input.
  void backward(const Backward& node, const Fp8Matrix& dy) const {
    parameter_gradients(node, dy);
    if (!node.needs(0)) return;
    const Fp8Product product = input_gradient(dy);
    launch(weight_.context(), product.into(gradient_target(node, 0)));
  }

 private:
  Tensor weight_;
  size_t first_;
  DeviceArray<float> weight_scale_;
  std::optional<Fp8Factor> transposed_input_;
};

class Fp8Mlp {
 public:
  Fp8Mlp(const Product& up, const Tensor& down_weight, kernels::HiddenActivation activation)
      : context_(up.a.context()),
        up_(up.b, 1),
        down_(down_weight, 3),
        activation_(activation),
        width_(down_weight.dim(1)) {}

  void forward(const Product& up, const Tensor& down_bias, const Tensor& y) {
    const Fp8Matrix hidden = activated(up);
    const Fp8Product product = down_.forward(hidden, down_bias);
    launch(context_, product.into(out(y)));
  }

  void backward(const Backward& node) const {
    if (const std::optional<Fp8Matrix> gradient = through_down(node)) up_.backward(node, *gradient);
  }

 private:
  Fp8Matrix activated(const Product& up) {
    const Fp8Product product =
        up_.forward(Fp8Matrix::of(up.a, e4m3, up_.forms_of_input()), up.bias);
    Fp8Matrix hidden{context_, product.a.rows, width_, e4m3, down_.forms_of_input()};
    kernels::Fp8ActivatedLinear args{product.into({}), activation_, hidden.output()};
    if (will_record({up.a, up.b, up.bias})) {
      const int64_t bytes = state_of(context_).executor.with_target(
          [&](const auto& target) { return slope_bytes(target, args); });
      slopes_ = room_until_backward(up.b, {bytes / size_of(DType::bf16)}, DType::bf16);
      args.slopes = data<std::byte>(slopes_);
    }
    launch(context_, args);
    return hidden;
  }

  /// Returns the gradient of the first layer's product, if that is needed.
  std::optional<Fp8Matrix> through_down(const Backward& node) const {
    const Fp8Matrix dy = Fp8Matrix::of(node.gradient(), e5m2,
                                       down_.forms_of_gradient(node, static_cast<bool>(slopes_)));
    down_.parameter_gradients(node, dy);
    if (!slopes_) return std::nullopt;
    const Fp8Product product = down_.input_gradient(dy);
    Fp8Matrix gradient{context_, dy.rows, activation_.parts() * width_, e5m2,
                       up_.forms_of_gradient(node, node.needs(0))};
    launch(context_,
           kernels::Fp8ActivatedLinearBackward{product.into({}), activation_,
                                               data<std::byte>(slopes_), gradient.output()});
    return gradient;
  }

  Context context_;
  Fp8Layer up_;
  Fp8Layer down_;
  kernels::HiddenActivation activation_;
  int64_t width_;
  Tensor slopes_;  // laid out as the back end likes
};

}  // namespace

Tensor fp8_linear(const Product& layer, const FusedFp8Forward& fused) {
  Fp8Layer saved{layer.b, 1};
  const Fp8Product product =
      saved.forward(Fp8Matrix::of(layer.a, e4m3, saved.forms_of_input()), layer.bias);
  const Tensor y = layer.room_for_result();
  fused ? fused(product, y) : launch(y.context(), product.into(out(y)));
  return record(kLinear.name, {layer.a, layer.b, layer.bias}, y, [saved](const Backward& node) {
    const Fp8Forms forms = saved.forms_of_gradient(node, node.needs(0));
    saved.backward(node, Fp8Matrix::of(node.gradient(), e5m2, forms));
  });
}

Tensor fp8_feed_forward(const Product& up, const Tensor& down_weight, const Tensor& down_bias,
                        kernels::HiddenActivation activation) {
  Shape shape = up.a.shape();
  shape.back() = down_weight.dim(0);
  const Tensor y = uninitialized(up.a.context(), std::move(shape), up.a.dtype());
  Fp8Mlp mlp{up, down_weight, activation};
  mlp.forward(up, down_bias, y);
  return record("feed_forward", {up.a, up.b, up.bias, down_weight, down_bias}, y,
                [mlp](const Backward& node) { mlp.backward(node); });
}

void fp8_forward(const Tensor& x, const Tensor& weight, const Tensor& bias, kernels::Output y) {
  const Fp8Product product{factor(Fp8Matrix::of(x, e4m3, {.plain = true}).plain),
                           factor(Fp8Matrix::of(weight, e4m3, {.plain = true}).plain),
                           aligned_if_there(bias)};
  launch(x.context(), product.into(y));
}

void fp8_input_gradient(const Tensor& dy, const Tensor& weight, kernels::Output dx) {
  const Fp8Product product{factor(Fp8Matrix::of(dy, e5m2, {.plain = true}).plain),
                           factor(Fp8Matrix::of(weight, e4m3, {.transposed = true}).transposed)};
  launch(dy.context(), product.into(dx));
}

}  // namespace hs
