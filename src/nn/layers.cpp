#include "halfstep/nn.h"

namespace hs {

Linear::Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
               const LinearOptions& options)
    : weight(parameters.add(name + ".weight", randn(parameters.context(), {outputs, inputs},
                                                    options.init_deviation))) {
  if (options.bias) {
    bias = parameters.add(name + ".bias", Tensor::zeros(parameters.context(), {outputs}));
  }
}

Mlp::Mlp(Parameters& parameters, const std::string& name, int64_t width, int64_t hidden_width,
         const MlpOptions& options)
    : up(parameters, name + ".up", width,
         (options.activation == Activation::swiglu ? 2 : 1) * hidden_width, options.up),
      down(parameters, name + ".down", hidden_width, width, options.down),
      activation(options.activation) {}

Embedding::Embedding(Parameters& parameters, const std::string& name, int64_t rows, int64_t width,
                     float init_deviation)
    : weight(parameters.add(name + ".weight",
                            randn(parameters.context(), {rows, width}, init_deviation))) {}

FusedNorm::FusedNorm(NormKind kind, Parameters& parameters, const std::string& name, int64_t width,
                     const FusedNormOptions& options)
    : kind_(kind), options_{.eps = options.eps, .feeds_matmul = options.feeds_matmul} {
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
