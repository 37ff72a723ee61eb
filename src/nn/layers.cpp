#include "halfstep/nn.h"

#include "src/nn/initialization.h"
#include "src/ops/activation.h"

namespace hs {

Linear::Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
               const LinearOptions& options)
    : weight(add_normal(parameters, name + ".weight", {outputs, inputs}, options.init_deviation)) {
  if (options.bias) {
    bias = parameters.add(name + ".bias", Tensor::zeros(parameters.context(), {outputs}));
  }
}

Tensor Linear::operator()(const Tensor& x) const {
  return adapters.empty() ? linear(x, weight, bias) : adapted_linear(x, weight, bias, adapters);
}

Tensor Linear::loss(const Tensor& x, const Tensor& targets) const {
  return linear_cross_entropy(x, Weight{weight, bias, adapters}, targets);
}

Mlp::Mlp(Parameters& parameters, const std::string& name, int64_t width, int64_t hidden_width,
         const MlpOptions& options)
    : up(parameters, name + ".up", width, (is_gated(options.activation) ? 2 : 1) * hidden_width,
         options.up),
      down(parameters, name + ".down", hidden_width, width, options.down),
      activation(options.activation),
      dropout(options.dropout),
      hidden_scale(options.hidden_scale) {
  const bool has_gate = up.weight.dim(0) != hidden_width;
  if (has_gate) parameters.split_rows(name + ".up.weight", {hidden_width, hidden_width});
}

Tensor Mlp::operator()(const Tensor& x) const {
  if (up.adapters.empty() && down.adapters.empty() && hidden_scale == 1) {
    return feed_forward(x, {up.weight, up.bias, down.weight, down.bias, dropout}, activation);
  }
  const Tensor hidden = hs::dropout(activate(activation, up(x)), dropout);
  return down(hidden_scale == 1 ? hidden : scale(hidden, hidden_scale));
}

Embedding::Embedding(Parameters& parameters, const std::string& name, int64_t rows, int64_t width,
                     float init_deviation)
    : weight(add_normal(parameters, name + ".weight", {rows, width}, init_deviation)) {
  parameters.mark_as_table(name + ".weight");
}

FusedNorm::FusedNorm(NormKind kind, Parameters& parameters, const std::string& name, int64_t width,
                     const FusedNormOptions& options)
    : kind_(kind),
      options_{.eps = options.eps,
               .feeds_matmul = options.feeds_matmul,
               .also_for_matmul = options.also_for_matmul} {
  const Context& context = parameters.context();
  if (options.weight) weight = parameters.add(name + ".weight", Tensor::full(context, {width}, 1));
  if (options.bias && kind == NormKind::layernorm) {
    bias = parameters.add(name + ".bias", Tensor::zeros(context, {width}));
  }
}

Residual FusedNorm::operator()(const Tensor& x, const Tensor& branch, float branch_dropout) const {
  NormOptions options = options_;
  options.branch_dropout = branch_dropout;
  return kind_ == NormKind::layernorm ? add_layer_norm(x, branch, weight, bias, options)
                                      : add_rms_norm(x, branch, weight, options);
}

}  // namespace hs
