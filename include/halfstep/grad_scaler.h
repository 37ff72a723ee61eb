#pragma once

#include <cstdint>
#include <memory>

#include "halfstep/adam.h"
#include "halfstep/tensor.h"

namespace hs {
class LossScaler;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

struct GradScalerOptions {
  /// Dynamic scaling for fp16 at O1 and O2; otherwise a scale of 1.
  static GradScalerOptions for_amp(Amp amp);
  /// A scale that never changes.
  static GradScalerOptions fixed(float scale);

  // As in PyTorch, but for `min_scale`.
  bool dynamic = true;
  float init_scale = 65536;
  float growth_factor = 2;
  float backoff_factor = 0.5F;
  int64_t growth_interval = 2000;
  float min_scale = 1;
};

/// All that a scaler has learned.
struct GradScalerState {
  float scale = 1;
  int64_t clean_steps = 0;  ///< since the scale last changed

  bool operator==(const GradScalerState&) const = default;
};

/// Loss scaling by PyTorch's rule, with its state on the device: only `state` waits.
///
/// A step with a non-finite gradient is skipped. If that happens at `min_scale`, at a fixed scale
/// of 1, or 100 times in a row at another fixed scale, a later `scale` or `state` throws
/// Divergence with the name of the first bad gradient.
class GradScaler {
 public:
  explicit GradScaler(const Context& context, const GradScalerOptions& options = {});

  /// The loss times the scale, in fp32.
  Tensor scale(const Tensor& loss);
  /// Divides the gradients by the scale, for code that reads them. `step` does not need it.
  void unscale(const Optimizer& optimizer);
  /// The optimizer's step, unless a gradient is not finite. It is an InputError if no backward pass
  /// since the last `update` began at a loss from `scale`.
  void step(const Optimizer& optimizer);
  /// Adjusts the scale, once, after every optimizer's `step`.
  void update();

  GradScalerState state() const;
  /// Graphs that are already captured follow it too.
  void load_state(const GradScalerState& state);

 private:
  friend class LossScaler;

  std::shared_ptr<LossScaler> scaler_;
};

}  // namespace hs
