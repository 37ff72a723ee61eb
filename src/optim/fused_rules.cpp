#include <algorithm>

#include "halfstep/update_rule.h"
#include "kernels/fused_update.h"
#include "src/base/require.h"
#include "src/optim/rule.h"
#include "src/tensor/encoded.h"

namespace hs {
namespace {

class FusedRule final : public Rule {
 public:
  FusedRule(std::string name, std::vector<std::string> state, kernels::UpdateArithmetic arithmetic)
      : Rule({std::move(name), std::move(state), true, true}), arithmetic_(arithmetic) {}

  Tensor compact_state(const Context& context, size_t index, int64_t size) const override {
    using enum kernels::Encoding;
    return encoded_zeros(context, {size}, index == 0 ? first_moment : second_moment);
  }

  void update(const StepContext& step, const RuleOperands& operands) const override {
    launch(step.parameters.context(), kernels::FusedUpdate{arithmetic_, arrays_of(step, operands)});
  }

  void update_both(const StepContext& step, const RuleOperands& first,
                   const RuleOperands& second) const override {
    const kernels::FusedUpdate both{arithmetic_, arrays_of(step, first), arrays_of(step, second)};
    both.first.states[0].encoding == both.second.states[0].encoding
        ? launch(step.parameters.context(), both)
        : Rule::update_both(step, first, second);
  }

 private:
  static kernels::UpdateOperands arrays_of(const StepContext& step, const RuleOperands& operands) {
    const Arena& arena = operands.arena;
    kernels::UpdateOperands arrays{.optimizer = step.optimizer.data(),
                                   .parameters = step.on_device.data(),
                                   .chunks = operands.chunks,
                                   .gradients = in(arena.gradients),
                                   .weights = stored(arena.weights),
                                   .shadows = out(arena.shadows)};
    std::ranges::transform(operands.state, arrays.states, stored);
    return arrays;
  }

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
