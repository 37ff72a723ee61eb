#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "halfstep/adam.h"
#include "kernels/adam.h"
#include "src/nn/parameter_store.h"
#include "src/optim/rank_exchange.h"
#include "src/runtime/device_array.h"

namespace hs {

/// The inside of a FusedAdam: its state on the device, and a step in the two halves that loss
/// scaling comes between. A `loss_scale` is a device address, or null for unscaled gradients.
class AdamEngine {
 public:
  AdamEngine(const Parameters& parameters, const AdamOptions& options);

  /// A step's last backward pass, which also sums the gradients over the ranks.
  void last_backward(const Tensor& loss, const Tensor& gradient);
  /// Gradients that are written from now on are this rank's alone again.
  void end_step() { combined_ = false; }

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
  const Partition& partition() const { return partition_; }
  const Tensor& first_moments() const { return first_moments_; }
  const Tensor& second_moments() const { return second_moments_; }

 private:
  /// The parameters that have a gradient, cut into chunks.
  struct Work {
    Work(const Context& context, std::vector<int32_t> active_parameters,
         std::vector<kernels::Chunk> their_chunks);

    kernels::Chunks all_chunks() const { return {chunks.data(), chunks.count()}; }

    std::vector<int32_t> on_host;
    std::vector<kernels::Chunk> chunks_on_host;
    DeviceArray<int32_t> active;
    DeviceArray<kernels::Chunk> chunks;
  };

  /// Unless that was done in this step.
  void combine_gradients();
  const Work& current_work();
  std::vector<kernels::Chunk> cut_into_chunks(const std::vector<int32_t>& active) const;
  void apply(kernels::Chunks chunks);

  Parameters parameters_;
  kernels::AdamSettings settings_;
  DeviceArray<kernels::AdamParameter> per_parameter_;
  DeviceArray<kernels::AdamState> state_;
  DeviceArray<kernels::GradientReport> report_;
  const Arenas* arenas_;
  Partition partition_;
  Tensor first_moments_;
  Tensor second_moments_;
  Work work_;
  bool fused_;
  std::optional<RankExchange> exchange_;
  bool combined_ = false;  // whether the gradients are those of all ranks
};

const std::shared_ptr<AdamEngine>& engine_of(const FusedAdam& adam);

}  // namespace hs
