#pragma once

#include <memory>
#include <vector>

#include "halfstep/grad_scaler.h"
#include "kernels/loss_scale.h"
#include "src/optim/engine.h"

namespace hs {

/// The inside of a GradScaler.
class LossScaler : public std::enable_shared_from_this<LossScaler> {
 public:
  static LossScaler& of(const GradScaler& scaler) { return *scaler.scaler_; }

  LossScaler(const Context& context, const GradScalerOptions& options);

  /// A scalar that follows the state on the device.
  Tensor scale_tensor() const;
  /// The same for a hand-written step. Each begins by asking for it, so this is where the failure
  /// of an earlier one is raised.
  Tensor begin_step();
  /// Says that a backward pass has run on a scaled loss, which `unscale` and `step` insist on.
  void note_scaled_backward();
  /// Whether the scale is always 1, so that it makes no difference what is scaled.
  bool is_trivial() const { return is_trivial_; }
  void unscale(const std::shared_ptr<OptimizerEngine>& optimizer);
  void step(const std::shared_ptr<OptimizerEngine>& optimizer);
  void update();
  void load(const GradScalerState& saved);

  /// Throws for a finished step that could not be saved by a lower scale. Does not wait.
  void raise_failure() const;

  bool is_dynamic() const { return rule_.dynamic; }
  const DeviceArray<kernels::LossScaleState>& state() const { return state_; }

 private:
  enum class Stage : uint8_t { scaled, unscaled, stepped };

  struct Client {
    std::shared_ptr<OptimizerEngine> optimizer;
    int32_t first_parameter;
    Stage stage = Stage::scaled;
  };

  void require_scaled(const OptimizerEngine& optimizer, const char* action) const;
  Client& track(const std::shared_ptr<OptimizerEngine>& optimizer);
  const float* scale() const { return &state_.data()->scale; }
  kernels::LossScaleFailure* failure() const;

  Context context_;
  kernels::LossScaleRule rule_;
  bool is_trivial_;
  bool has_scaled_backward_ = false;  // since the last update
  DeviceArray<kernels::LossScaleState> state_;
  Memory failure_;
  std::vector<Client> clients_;
  std::vector<std::string> parameter_names_;  // of all the optimizers
};

}  // namespace hs
