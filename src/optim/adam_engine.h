#pragma once

#include <memory>
#include <vector>

#include "halfstep/adam.h"
#include "kernels/adam.h"
#include "src/nn/parameter_store.h"
#include "src/runtime/device_array.h"

namespace hs {

/// The inside of a FusedAdam: its state on the device, and a step in the two halves that loss
/// scaling comes between. A `loss_scale` is a device address, or null for unscaled gradients.
class AdamEngine {
 public:
  AdamEngine(const Parameters& parameters, const AdamOptions& options);

  /// Fills in `report()`.
  void measure(const float* loss_scale, bool unscale_in_place);
  /// Clipping and skipping go by the last `measure`.
  void update(const float* loss_scale, bool skip_non_finite);

  bool clips() const { return settings_.clip_norm > 0; }
  void set_lr(float lr);

  Parameters& parameters() { return parameters_; }
  const DeviceArray<kernels::AdamState>& state() const { return state_; }
  const DeviceArray<kernels::AdamParameter>& per_parameter() const { return per_parameter_; }
  const DeviceArray<kernels::GradientReport>& report() const { return report_; }
  const Tensor& first_moments() const { return first_moments_; }
  const Tensor& second_moments() const { return second_moments_; }

 private:
  /// The parameters that have a gradient, cut into chunks.
  struct Work {
    Work(const Parameters& parameters, std::vector<int32_t> active_parameters);

    kernels::Chunks all_chunks() const { return {chunks.data(), chunks.count()}; }

    std::vector<int32_t> on_host;
    DeviceArray<int32_t> active;
    DeviceArray<kernels::Chunk> chunks;
  };

  const Work& current_work();
  void apply(kernels::Chunks chunks);

  Parameters parameters_;
  kernels::AdamSettings settings_;
  DeviceArray<kernels::AdamParameter> per_parameter_;
  DeviceArray<kernels::AdamState> state_;
  DeviceArray<kernels::GradientReport> report_;
  const Arenas* arenas_;
  Tensor first_moments_;
  Tensor second_moments_;
  Work work_;
  bool fused_;
};

const std::shared_ptr<AdamEngine>& engine_of(const FusedAdam& adam);

}  // namespace hs
