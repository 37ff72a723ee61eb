#include "src/ops/linear.h"

#include <algorithm>

#include "src/autograd/tape.h"
#include "src/ops/rounded_weight.h"
#include "src/tensor/encoded.h"

namespace hs {
namespace {

// The order of `LinearOp::parameters`.
enum LinearParameter : uint8_t { kValues, kBias, kAdapters };

/// Empty if they can share the layer's op.
std::string_view why_adapters_run_apart(const Weight& weight) {
  if (weight.adapters.empty()) return "";
  const Context& context = weight.values.context();
  if (context.kernels().matmul == KernelChoice::reference) return state_of(context).why_reference;
  const auto drops = [](const LoraAdapter& adapter) { return adapter.dropout != 0; };
  return modes_of(context).dropout && std::ranges::any_of(weight.adapters, drops)
             ? "with dropout, the adapters read other values than the layer does"
             : "";
}

}  // namespace

DType check_linear(const Tensor& x, const Weight& weight) {
  const auto& [values, bias, adapters] = weight;
  const DType dtype = result_type(kLinear, {x, values}, {bias});
  require(x.rank() > 0 && values.rank() == 2 && values.dim(1) == x.dim(-1), kLinear.name,
          "weight has shape ", values.shape(), ", but must be [out, in] for x of shape ",
          x.shape());
  if (bias) {
    require(bias.shape() == Shape{values.dim(0)}, kLinear.name, "bias has shape ", bias.shape(),
            ", but weight has ", values.dim(0), " rows");
  }
  check_adapters(x, values, adapters);
  return dtype;
}

LinearOp::LinearOp(const Tensor& x, const Weight& weight, Recipe recipe)
    : weight_{is_quantized(weight.values) ? weight.values : autocast_to(weight.values, x.dtype()),
              autocast_to(weight.bias, x.dtype()), weight.adapters},
      recipe_(recipe),
      dtype_(x.dtype()),
      obstacle_(why_adapters_run_apart(weight)) {
  if (weight.adapters.empty()) return;
  state_of(x.context())
      .log.note("adapters", obstacle_.empty() ? "as further terms of the sums" : "as separate ops",
                obstacle_);
  if (!obstacle_.empty()) return;  // those ops keep the adapters' gradients in fp32
  weight_.adapters = FixedAdapters::for_input(weight, x);
}

Matrix LinearOp::stand_in(const Tensor& x) const {
  const Tensor& values = weight_.values;
  const Factor rows{is_quantized(values) ? x : values, values.dim(0), values.dim(1)};
  return {rows.values, rows, rows.transposed()};
}

kernels::AdaptedMatmul LinearOp::forward_shape(const Tensor& x) const {
  const Factor thin{.depth = std::ssize(weight_.adapters)};  // only whether there are any
  return Product{Matrix::of(x).plain, stand_in(x).plain, weight_.bias, thin}.into({});
}

kernels::AdaptedMatmul LinearOp::backward_shape(const Tensor& x) const {
  const Matrix weight = stand_in(x);
  const Factor dy{weight.source, leading_size(x), weight.plain.rows};
  return Product{dy, weight.transposed}.into({});
}

std::vector<Tensor> LinearOp::parameters() const {
  std::vector tensors{weight_.values, weight_.bias};
  for (const LoraAdapter& one : weight_.adapters) tensors.insert(tensors.end(), {one.a, one.b});
  return tensors;
}

// Backward makes it again, since keeping a decoded or rounded copy from step to step takes memory.
Matrix LinearOp::weight_matrix(Forms forms) const {
  if (kept_weight_) return *kept_weight_;
  return Matrix::of(plain(weight_.values, dtype_), recipe_.values, forms, weight_scale_);
}

Forms LinearOp::input_forms() const {
  return {.plain = true, .transposed = will_record({weight_.values})};
}

Product LinearOp::forward(const Matrix& x) {
  if (!weight_.adapters.empty()) adapters_.emplace(weight_, x.source);
  if (input_forms().transposed) transposed_input_ = x.transposed;  // a frozen layer keeps no input
  if (recipe_.is_fp8()) kept_weight_ = kept_in_fp8(weight_.values);
  Product product = Product::of(x, weight_matrix({.plain = true}), weight_.bias);
  weight_scale_ = product.b.scale;
  if (adapters_) adapters_->extend_forward(product);
  return product;
}

Forms LinearOp::gradient_forms(const Backward& node, size_t first, bool needs_input) {
  return {needs_input, node.needs(first + kValues), node.needs(first + kBias)};
}

void LinearOp::weight_gradients(const Backward& node, size_t first, const Matrix& dy) const {
  const size_t values = first + kValues;
  const size_t bias = first + kBias;
  const Product product{dy.transposed, transposed_input_};
  if (node.needs(values) && !recipe_.is_fp8() &&
      queue_gradients(node, values, bias, product.into({}), {dy.source, product.b.values})) {
    return;
  }
  if (node.needs(values) || node.needs(bias)) {
    const SideStream side = side_stream_if_leaves(node, {values, bias});
    if (node.needs(values)) product.run(gradient_target(node, values));
    if (node.needs(bias) && !dy.column_sums) sum_columns(dy.source, gradient_target(node, bias));
  }
  if (dy.column_sums) add_parts(node, bias, dy.column_sums);
}

std::optional<Product> LinearOp::backward(const Backward& node, size_t first, const Matrix& dy,
                                          bool needs_input) const {
  weight_gradients(node, first, dy);
  Product product{.a = dy.plain, .pass = kernels::Pass::backward};
  if (adapters_ && needs_input) adapters_->extend_backward(product, dy.source);
  if (adapters_) adapters_->backward(node, first + kAdapters, dy.source, product.thin_a);
  if (!needs_input) return std::nullopt;
  product.b = weight_matrix({.transposed = true}).transposed;
  return product;
}

Tensor LinearOp::operator()(const Tensor& x, const Epilogue& epilogue) const {
  if (!obstacle_.empty()) {
    const LowRankFactors update = low_rank_factors(x, weight_.values, weight_.adapters);
    const LinearOp base{x, {weight_.values, weight_.bias}, recipe_};
    return add(base(x), linear(update.inputs, update.weight));
  }
  LinearOp saved = *this;
  const Product product = saved.forward(round_input(x));
  const Tensor y = uninitialized(x.context(), with_width(x, product.b.rows), x.dtype());
  epilogue ? epilogue(product, y) : product.run(out(y));

  std::vector<Tensor> inputs = parameters();
  inputs.insert(inputs.begin(), x);
  return record(kLinear.name, inputs, y, [saved](const Backward& node) {
    const Matrix dy = Matrix::of(node.gradient(), saved.recipe_.gradients,
                                 gradient_forms(node, 1, node.needs(0)));
    if (const auto dx = saved.backward(node, 1, dy, node.needs(0))) {
      dx->run(gradient_target(node, 0));
    }
  });
}

Tensor linear(const Tensor& x, const Weight& weight) {
  const Tensor input = autocast_to(x, check_linear(x, weight));
  return LinearOp{input, weight, linear_recipe(input, weight.values)}(input);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return linear(x, Weight{weight, bias});
}

}  // namespace hs
