#include <algorithm>

#include "halfstep/update_rule.h"
#include "kernels/fused_update.h"
#include "src/base/require.h"
#include "src/optim/rule.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

class FusedRule final : public Rule {
 public:
  FusedRule(std::string name, std::vector<std::string> state, kernels::UpdateArithmetic arithmetic)
      : Rule({std::move(name), std::move(state), true, true}), arithmetic_(arithmetic) {}

  void update(const StepContext& step, const RuleOperands& operands) const override {
    const Arena& arena = operands.arena;
    const bool has_masters = arena.weights.dtype() == DType::fp32;
    kernels::UpdateOperands arrays{.optimizer = step.optimizer.data(),
                                   .parameters = step.on_device.data(),
                                   .chunks = operands.chunks,
                                   .gradients = data<float>(arena.gradients),
                                   .masters = has_masters ? data<float>(arena.weights) : nullptr,
                                   .halves = out(has_masters ? arena.shadows : arena.weights)};
    std::ranges::transform(operands.state, arrays.states, data<float>);
    launch(step.parameters.context(), kernels::FusedUpdate{arithmetic_, arrays});
  }

 private:
  kernels::UpdateArithmetic arithmetic_;
};

}  // namespace

void require_fraction(const char* rule, const char* name, float value) {
  require(value >= 0 && value < 1, rule, name, " is ", value,
          ", but must be at least 0 and under 1");
}

const std::vector<std::string>& UpdateRule::state_names() const {
  return rule_->description().state;
}

UpdateRule UpdateRule::adam(const AdamRuleOptions& options) {
  for (const float beta : options.betas) require_fraction("Adam", "a beta", beta);
  require(options.eps > 0, "Adam", "eps is ", options.eps, ", but must be positive");
  return UpdateRule{std::make_shared<FusedRule>(
      "adam", std::vector<std::string>{"first_moment", "second_moment"},
      kernels::AdamArithmetic{.beta1 = options.betas[0],
                              .beta2 = options.betas[1],
                              .eps = options.eps,
                              .decoupled = options.mode == AdamMode::adamw,
                              .bias_correction = options.bias_correction})};
}

UpdateRule UpdateRule::sgd(const SgdOptions& options) {
  require_fraction("SGD", "momentum", options.momentum);
  require(options.momentum > 0 || !options.nesterov, "SGD", "nesterov needs a momentum above 0");
  if (options.momentum == 0) {
    return UpdateRule{std::make_shared<FusedRule>("sgd", std::vector<std::string>{},
                                                  kernels::SgdArithmetic<false>{})};
  }
  return UpdateRule{std::make_shared<FusedRule>(
      "sgd", std::vector<std::string>{"momentum"},
      kernels::SgdArithmetic<true>{options.momentum, options.nesterov})};
}

}  // namespace hs
