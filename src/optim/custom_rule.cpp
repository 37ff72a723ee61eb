// A graph cannot branch, so a user's rule runs in a skipped step too. It therefore works on copies,
// and a flag on the device decides whether they are kept.
#include <cstddef>
#include <set>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "halfstep/ops.h"
#include "halfstep/update_rule.h"
#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/optim/rule.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

using kernels::OptimizerState;
using kernels::ParameterState;

/// The four bytes at `offset` in the struct at `index`, as a scalar.
template <class T>
Tensor field_of(const Context& context, const DeviceArray<T>& array, size_t index, size_t offset,
                DType dtype = DType::fp32) {
  const Tensor words = tensor_over(context, array.memory(), {}, dtype);
  return view_of(words, {}, static_cast<int64_t>((index * sizeof(T) + offset) / 4));
}

class CustomRule final : public Rule {
 public:
  explicit CustomRule(CustomRuleOptions options)
      : Rule({options.name, options.state, options.elementwise, false}),
        update_(std::move(options.update)) {}

  void update(const StepContext& step, const RuleOperands& operands) const override {
    const Context& context = step.parameters.context();
    const NoGrad no_grad{context};
    const Autocast off{context, Precision::fp32};
    const Tensor skipped =
        cast(field_of(context, step.optimizer, 0, offsetof(OptimizerState, skipped), DType::int32),
             DType::fp32);
    for (const Piece& piece : operands.pieces) update_piece(step, operands, piece, skipped);
  }

 private:
  void update_piece(const StepContext& step, const RuleOperands& operands, const Piece& piece,
                    const Tensor& skipped) const {
    const auto& [name, parameter] = step.parameters.all()[piece.parameter];
    const Context& context = parameter.context();
    const Shape shape = step.is_sharded ? Shape{piece.size} : parameter.shape();
    const Tensor weight = view_of(parameter, shape, piece.offset);
    const auto own_field = [&](size_t offset) {
      return field_of(context, step.on_device, piece.parameter, offset);
    };

    ParameterUpdate update{
        .weight = copy_of(weight, DType::fp32),
        .gradient =
            mul(view_of(operands.arena.gradients, shape, piece.arena_begin),
                field_of(context, step.optimizer, 0, offsetof(OptimizerState, gradient_factor))),
        .lr = own_field(offsetof(ParameterState, lr)),
        .step = own_field(offsetof(ParameterState, step)),
        .weight_decay = step.on_host[piece.parameter].weight_decay,
        .name = name};
    std::vector<Tensor> state;
    for (const Tensor& all : operands.state) {
      state.push_back(view_of(all, shape, piece.state_begin));
      update.state.push_back(copy_of(state.back(), DType::fp32));
    }

    update_(update);

    require(update.state.size() == state.size(), description().name, "the update of ", name,
            " left ", update.state.size(), " state tensors, but the rule has ", state.size());
    commit(skipped, update.weight, weight, name);
    for (size_t i = 0; i < state.size(); ++i) {
      commit(skipped, update.state[i], state[i], description().state[i] + '.' + name);
    }
  }

  void commit(const Tensor& skipped, const Tensor& updated, const Tensor& stored,
              const std::string& name) const {
    require(updated && updated.shape() == stored.shape(), description().name,
            "the update must give ", name, " the shape ", stored.shape());
    stored.copy_from(where(skipped, stored, updated));
  }

  std::function<void(ParameterUpdate&)> update_;
};

}  // namespace

UpdateRule UpdateRule::custom(CustomRuleOptions options) {
  require(options.update != nullptr, "UpdateRule", "a custom rule needs an update function");
  std::set<std::string> seen;
  for (const std::string& name : options.state) {
    require(is_identifier(name) && seen.insert(name).second, "UpdateRule", "a state is named \"",
            name, "\", but each needs a name of its own, of letters, digits and underscores");
  }
  require(is_identifier(options.name), "UpdateRule", "the name is \"", options.name,
          "\", but must be of letters, digits and underscores");
  return UpdateRule{std::make_shared<CustomRule>(std::move(options))};
}

}  // namespace hs
