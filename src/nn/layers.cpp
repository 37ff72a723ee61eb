#include "halfstep/nn.h"

namespace hs {

Linear::Linear(const Scope& scope, const std::string& name, int64_t inputs, int64_t outputs,
               const LinearOptions& options)
    : weight(scope.add_normal(name + ".weight", {outputs, inputs}, options.init_deviation)),
      attached_(scope.at(name + ".weight").adapters) {
  if (options.bias) bias = scope.add_full(name + ".bias", {outputs}, 0);
}

Linear::Linear(const Embedding& table) : weight(table.weight), attached_(table.attached_) {}

Weight Linear::operands() const {
  Weight all{weight, bias, adapters};
  if (attached_) all.adapters.insert(all.adapters.end(), attached_->begin(), attached_->end());
  return all;
}

Tensor Linear::operator()(const Tensor& x) const { return linear(x, operands()); }

Tensor Linear::loss(const Tensor& x, const Tensor& targets) const {
  return linear_cross_entropy(x, operands(), targets);
}

Mlp::Mlp(const Scope& scope, const std::string& name, int64_t width, int64_t hidden_width,
         const MlpOptions& options)
    : up(scope, name + ".up", width, (is_gated(options.activation) ? 2 : 1) * hidden_width,
         options.up),
      down(scope, name + ".down", hidden_width, width, options.down),
      activation(options.activation),
      dropout(options.dropout),
      hidden_scale(options.hidden_scale) {
  std::vector<Projection> parts;
  const bool apart = !options.one_adapter || !is_gated(activation);
  if (is_gated(activation)) parts.push_back({LoraTarget::gate, "gate", 0, hidden_width, apart});
  parts.push_back({LoraTarget::up, "up", std::ssize(parts) * hidden_width, hidden_width, apart});
  if (is_gated(activation))
    parts.push_back({LoraTarget::gate_up, "gate_up", 0, 2 * hidden_width, !apart});
  scope.set_projections(name + ".up", parts);
  scope.set_projections(name + ".down", {{LoraTarget::down, "down", 0, width}});
}

Tensor Mlp::operator()(const Tensor& x) const {
  return feed_forward(x, up.operands(), down.operands(), {activation, dropout, hidden_scale});
}

Embedding::Embedding(const Scope& scope, const std::string& name, int64_t rows, int64_t width,
                     float init_deviation)
    : weight(scope.add_normal(name + ".weight", {rows, width}, init_deviation)),
      attached_(scope.at(name + ".weight").adapters) {
  scope.mark_as_table(name + ".weight");
}

Tensor Embedding::operator()(const Tensor& ids, const Tensor& positions) const {
  Tensor rows = embedding(ids, weight, positions);
  for (const LoraAdapter& adapter : *attached_)
    rows = add(rows, matmul(embedding(ids, adapter.b), adapter.a));
  return rows;
}

FusedNorm::FusedNorm(NormKind kind, const Scope& scope, const std::string& name, int64_t width,
                     const FusedNormOptions& options)
    : kind_(kind),
      options_{.eps = options.eps,
               .feeds_matmul = options.feeds_matmul,
               .also_for_matmul = options.also_for_matmul,
               .zero_centered = options.zero_centered} {
  if (options.weight)
    weight = scope.add_full(name + ".weight", {width}, options.zero_centered ? 0 : 1);
  if (options.bias && kind == NormKind::layernorm)
    bias = scope.add_full(name + ".bias", {width}, 0);
}

Residual FusedNorm::operator()(const Tensor& x, const Tensor& branch, float branch_dropout) const {
  NormOptions options = options_;
  options.branch_dropout = branch_dropout;
  return kind_ == NormKind::layernorm ? add_layer_norm(x, branch, weight, bias, options)
                                      : add_rms_norm(x, branch, weight, options);
}

}  // namespace hs
