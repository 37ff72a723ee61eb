#pragma once

#include "halfstep/optimizer.h"
#include "src/optim/rank_exchange.h"
#include "src/optim/rule_group.h"

namespace hs {

/// The inside of an Optimizer: all of a step that is not an update rule, in the two halves that
/// loss scaling comes between. A `loss_scale` is a device address, or null for unscaled gradients.
class OptimizerEngine {
 public:
  static const std::shared_ptr<OptimizerEngine>& of(const Optimizer& optimizer) {
    return optimizer.engine_;
  }

  /// What updates the parameter at `position`, if it is given `rule`.
  static std::shared_ptr<const Rule> rule_for(const UpdateRule& rule, const Parameters& parameters,
                                              size_t position);

  OptimizerEngine(const Parameters& parameters, const UpdateRule& rule,
                  const OptimizerOptions& options);

  /// A step's last backward pass, which also sums the gradients over the ranks.
  void last_backward(const Tensor& loss, const Tensor& gradient);
  /// Gradients that are written from now on are this rank's alone again.
  void end_step() { combined_ = false; }

  /// Makes state for the parameters that have none yet, as after `Parameters::unfreeze`.
  void allocate_state();

  /// Fills in `report()`.
  void measure(const float* loss_scale, bool unscale_in_place);
  /// Clipping and skipping go by the last `measure`.
  void update(const float* loss_scale, bool skip_non_finite);

  /// The positions of the parameters that are not frozen and have a gradient.
  std::vector<int32_t> active_parameters() const;

  bool clips() const { return settings_.clip_norm > 0; }
  void set_lr(float lr);

  Parameters& parameters() { return step_.parameters; }
  const StepContext& step() const { return step_; }
  const DeviceArray<kernels::GradientReport>& report() const { return report_; }

  /// Such as "adam", or "adam+sgd" if groups have rules of their own.
  std::string rule_names() const;
  std::vector<StateTensor> state_tensors();

 private:
  const Context& context() const { return step_.parameters.context(); }

  void require_usable(const Rule& rule) const;
  /// Those that are new since the last call.
  void adopt_arenas();
  void adopt(const Arena& arena);
  /// Combines the ranks' gradients, unless that was done in this step, and finds those to apply.
  void prepare();
  /// It is no error, since one of several optimizers may well have nothing to do in some step.
  void warn_of_idle_step();

  ParallelOptions parallel_;
  StateStorage storage_;
  kernels::StepSettings settings_;
  std::vector<std::shared_ptr<const Rule>> rules_;  // of each parameter
  StepContext step_;
  DeviceArray<kernels::GradientReport> report_;
  std::optional<RankExchange> exchange_;
  std::vector<RuleGroup> groups_;
  size_t adopted_arenas_ = 0;

  std::vector<int32_t> active_on_host_;
  DeviceArray<int32_t> active_;
  bool has_warned_ = false;
  bool combined_ = false;  // whether the gradients are those of all ranks
};

}  // namespace hs
