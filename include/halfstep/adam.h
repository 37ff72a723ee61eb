#pragma once

#include <array>
#include <vector>

#include "halfstep/optimizer.h"

namespace [[gnu::visibility("default")]] hs {

/// Those of OptimizerOptions and AdamRuleOptions together.
struct AdamOptions {
  float lr = 3e-4F;
  std::array<float, 2> betas{0.9F, 0.999F};
  float eps = 1e-8F;
  float weight_decay = 0.01F;
  DecayOn decay = DecayOn::matrices;
  AdamMode mode = AdamMode::adamw;
  bool bias_correction = true;
  /// The largest global norm of the gradients; 0 for no clipping.
  float clip_norm = 0;
  Schedule schedule{};
  std::vector<ParameterGroup> groups{};
  ParallelOptions parallel{};
  StateStorage state = StateStorage::fp32;
};

/// An Optimizer with `UpdateRule::adam`.
class FusedAdam : public Optimizer {
 public:
  explicit FusedAdam(const Parameters& parameters, const AdamOptions& options = {});
};

}  // namespace hs
