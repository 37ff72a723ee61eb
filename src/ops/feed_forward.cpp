// The activation is the epilogue of the first layer's product, and its derivative is the epilogue
// of the product that gives the second layer's input its gradient. The hidden values never leave
// the op, so it is one entry on the tape.
#include "src/autograd/gradient_loans.h"
#include "src/ops/linear.h"

namespace hs {
namespace {

constexpr const char* kFeedForward = "feed_forward";

Tensor activate(Activation activation, const Tensor& x) {
  if (activation == Activation::geglu_erf) return geglu_erf(x);
  if (is_gated(activation)) return activation == Activation::swiglu ? swiglu(x) : geglu(x);
  if (activation == Activation::relu) return relu(x);
  return activation == Activation::gelu ? gelu(x) : gelu_tanh(x);
}

kernels::HiddenActivation for_kernels(const Context& context, const FeedForwardOptions& options) {
  using enum kernels::Nonlinearity;
  const Activation activation = options.activation;
  const auto curved = activation == Activation::gelu ? gelu : gelu_tanh;
  const auto gelu_gate =
      activation == Activation::geglu_erf ? kernels::kGeluGate : kernels::kGeluTanhGate;
  return {is_gated(activation), activation == Activation::relu ? relu : curved,
          activation == Activation::swiglu ? kernels::kSiluGate : gelu_gate,
          modes_of(context).dropout ? options.dropout : 0, options.hidden_scale};
}

class FusedMlp {
 public:
  /// With `rounds_hidden`, the hidden values and their gradient exist only in FP8.
  FusedMlp(const Tensor& x, LinearOp up, LinearOp down, kernels::HiddenActivation activation,
           bool rounds_hidden)
      : context_(x.context()),
        up_(std::move(up)),
        down_(std::move(down)),
        activation_(activation),
        rounds_hidden_(rounds_hidden),
        trains_up_(will_record({x}) || will_record(up_.parameters())),
        rows_(leading_size(x)),
        width_(down_.weight().values.dim(1)),
        dtype_(x.dtype()) {}

  /// Nothing if the kernels take it. The reason is empty where they would be no faster.
  kernels::Refusal refusal(const Tensor& x) const {
    using enum kernels::Pass;
    if (rounds_hidden_ && context_.kernels().matmul != KernelChoice::fused) {
      return std::string{state_of(context_).why_reference};
    }
    if (rounds_hidden_ && !context_.device().is_cuda()) return {};
    if (activation_.gate.is_exact_gelu && (up_.recipe().is_fp8() || down_.recipe().is_fp8()))
      return "the FP8 kernels have no geglu_erf";
    const auto first = choose_matmul_kernel(
        context_, kernels::ActivatedLinear{up_.forward_shape(x), activation_, forward,
                                           trains_up_ || rounds_hidden_});
    if (!first.kernel) return first.reason;
    for (const LinearOp* layer : {&up_, &down_}) {
      if (!layer->why_no_epilogue().empty()) return std::string{layer->why_no_epilogue()};
    }
    const auto second = choose_matmul_kernel(
        context_, kernels::ActivatedLinear{down_.backward_shape(x), activation_, backward, true});
    return second.kernel || !trains_up_ ? kernels::Refusal{} : second.reason;
  }

  Tensor forward(const Tensor& x, float dropout) {
    draw_.emplace(kDropout, context_, dropout);
    const Product product = down_.forward(hidden_of(x));
    Tensor y = uninitialized(context_, with_width(x, product.b.rows), dtype_);
    product.run(out(y));
    return y;
  }

  /// The node's inputs are x, and then the parameters of each layer.
  void backward(const Backward& node) {
    const Matrix dy = through_down(node);
    if (!trains_up_) return;
    if (const auto dx = up_.backward(node, 1, dy, node.needs(0))) dx->run(gradient_target(node, 0));
  }

 private:
  Tensor allocate(Shape shape) const {
    return room_until_backward(up_.weight().values, std::move(shape), dtype_);
  }

  /// Launches a product with its epilogue, and returns the result as the next products read it.
  /// That goes through `halves`, unless the kernel rounds it to FP8 itself.
  Matrix activated(kernels::Pass pass, const Product& product, const Tensor& halves,
                   Rounding rounding, Forms forms) const {
    const int64_t columns = pass == kernels::Pass::forward ? width_ : activation_.parts() * width_;
    const Matrix rounded =
        rounds_hidden_ ? Matrix::allocate(context_, rows_, columns, rounding, forms) : Matrix{};
    kernels::ActivatedLinear args{product.into(out(halves)),
                                  activation_,
                                  pass,
                                  trains_up_,
                                  {address_of(saved_[0]), address_of(saved_[1])},
                                  rounded.output()};
    if (draw_) args.activation.dropout_key = draw_->key();
    if (const auto* kernel = choose_kernel(context_, args).kernel) {
      launch(context_, kernel->launcher, args);
    } else {
      require(!context_.device().is_cuda(), kFeedForward, "this GPU has no kernel for the layer");
      state_of(context_).executor.launch_on_cpu(args);
    }
    return rounds_hidden_ ? rounded : Matrix::of(halves, rounding, forms);
  }

  Matrix hidden_of(const Tensor& x) {
    const Product product = up_.forward(up_.round_input(x));
    const Tensor hidden = rounds_hidden_ ? Tensor{} : allocate({rows_, width_});
    if (trains_up_ && rounds_hidden_) {
      const int64_t bytes = state_of(context_).executor.with_target(
          [&](const auto& target) { return derivative_bytes(target, rows_, width_); });
      saved_[0] = allocate({activation_.parts(), bytes / size_of(dtype_)});
    } else if (trains_up_) {
      saved_[0] = allocate(hidden.shape());
      if (activation_.is_gated)
        saved_[1] = dtype_ == DType::fp16 ? allocate(hidden.shape()) : hidden;
    }
    return activated(kernels::Pass::forward, product, hidden, down_.recipe().values,
                     down_.input_forms());
  }

  /// Returns the gradient of the first layer's product, and frees what only this step needs.
  Matrix through_down(const Backward& node) {
    const LinearOp down = std::move(down_);
    const size_t first = 1 + up_.parameters().size();
    const Matrix dy = Matrix::of(aligned(node.gradient()), down.recipe().gradients,
                                 LinearOp::gradient_forms(node, first, trains_up_));
    const std::optional<Product> product = down.backward(node, first, dy, trains_up_);
    if (!product) return {};
    const Shape shape{rows_, activation_.parts() * width_};
    const Tensor halves = rounds_hidden_ ? Tensor{} : uninitialized(context_, shape, dtype_);
    Matrix gradient = activated(kernels::Pass::backward, *product, halves, up_.recipe().gradients,
                                LinearOp::gradient_forms(node, 1, node.needs(0)));
    saved_ = {};
    return gradient;
  }

  Context context_;
  LinearOp up_;
  LinearOp down_;
  kernels::HiddenActivation activation_;
  bool rounds_hidden_;
  bool trains_up_;
  int64_t rows_;
  int64_t width_;
  DType dtype_;
  std::optional<DropoutDraw> draw_;
  std::array<Tensor, 2> saved_;
};

}  // namespace

Tensor feed_forward(const Tensor& x, const Weight& up, const Weight& down,
                    const FeedForwardOptions& options) {
  const Tensor input = autocast_to(x, check_linear(x, up));
  const Context& context = x.context();
  const kernels::HiddenActivation activation = for_kernels(context, options);
  require(up.values.dim(0) % activation.parts() == 0, kFeedForward, "the first weight has ",
          up.values.dim(0), " rows, but they must be even: the gates, then the values");
  // A stand-in for the hidden values, of which only the shape and the type are read.
  const Tensor hidden = view_of(input, with_width(x, up.values.dim(0) / activation.parts()));
  check_linear(hidden, down);

  // Adapters read the hidden values in the half type, and only its kernels apply a mask or the
  // exact GELU as a gate.
  const bool is_plain = up.adapters.empty() && down.adapters.empty() && !activation.is_masked() &&
                        !activation.gate.is_exact_gelu;
  const Recipe recipe =
      is_plain ? mlp_recipe(input, up.values, down.values) : linear_recipe(input, up.values);
  const LinearOp first{input, up, recipe};
  const LinearOp second{hidden, down, is_plain ? recipe : linear_recipe(hidden, down.values)};
  FusedMlp mlp{input, first, second, activation, is_plain && recipe.is_fp8()};

  ImplementationLog& log = state_of(context).log;
  if (const kernels::Refusal refusal = mlp.refusal(input)) {
    log.note(kFeedForward, "activation between the matmuls", *refusal);
    const Tensor values = dropout(activate(options.activation, first(input)), options.dropout);
    return second(activation.scale == 1 ? values : scale(values, activation.scale));
  }
  log.note(kFeedForward,
           recipe.is_fp8() ? "activation inside the FP8 matmuls" : "activation inside the matmuls");
  const Tensor y = mlp.forward(input, options.dropout);
  std::vector inputs{input};
  for (const LinearOp* layer : {&first, &second}) {
    std::ranges::copy(layer->parameters(), std::back_inserter(inputs));
  }
  return record(kFeedForward, inputs, y,
                [mlp](const Backward& node) mutable { mlp.backward(node); });
}

Tensor feed_forward(const Tensor& x, const FeedForward& weights, Activation activation) {
  return feed_forward(x, {weights.up_weight, weights.up_bias},
                      {weights.down_weight, weights.down_bias}, {activation, weights.dropout});
}

}  // namespace hs
