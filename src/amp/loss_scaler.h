#pragma once

#include <memory>
#include <vector>

#include "halfstep/grad_scaler.h"
#include "kernels/loss_scale.h"
#include "src/optim/adam_engine.h"

namespace hs {

/// The inside of a GradScaler.
class LossScaler : public std::enable_shared_from_this<LossScaler> {
 public:
  LossScaler(const Context& context, const GradScalerOptions& options);

  /// A scalar that follows the state on the device.
  Tensor scale_tensor() const;
  /// The same for a hand-written step. Each begins by asking for it, so this is where the failure
  /// of an earlier one is raised.
  Tensor begin_step();
  void unscale(const std::shared_ptr<AdamEngine>& adam);
  void step(const std::shared_ptr<AdamEngine>& adam);
  void update();
  void load(const GradScalerState& saved);

  /// Throws for a finished step that could not be saved by a lower scale. Does not wait.
  void raise_failure() const;

  bool is_dynamic() const { return rule_.dynamic; }
  const DeviceArray<kernels::LossScaleState>& state() const { return state_; }

 private:
  enum class Stage : uint8_t { scaled, unscaled, stepped };

  struct Optimizer {
    std::shared_ptr<AdamEngine> adam;
    int32_t first_parameter;
    Stage stage = Stage::scaled;
  };

  Optimizer& track(const std::shared_ptr<AdamEngine>& adam);
  const float* scale() const { return &state_.data()->scale; }
  kernels::LossScaleFailure* failure() const;

  Context context_;
  kernels::LossScaleRule rule_;
  DeviceArray<kernels::LossScaleState> state_;
  Memory failure_;
  std::vector<Optimizer> optimizers_;
  std::vector<std::string> parameter_names_;  // of all the optimizers
};

LossScaler& inside_of(const GradScaler& scaler);

}  // namespace hs
