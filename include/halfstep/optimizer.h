#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/parameters.h"
#include "halfstep/update_rule.h"

namespace hs {
class OptimizerEngine;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

/// The learning rate rises linearly over `warmup_steps`; then it stays, or falls to `min_lr` at
/// `total_steps`. It is never above `lr`, even if `min_lr` is. Skipped steps are not counted.
struct Schedule {
  /// `wsd` (warm-up, stable, decay) stays, and then falls linearly over the last `decay_steps`.
  enum class Kind : uint8_t { constant, cosine, linear, wsd };

  /// The number of steps that are taken before the rate begins to fall, if it does.
  int64_t decay_start() const;

  Kind kind = Kind::constant;
  int64_t warmup_steps = 0;
  int64_t total_steps = 0;
  float min_lr = 0;
  /// For `wsd`; 0 for a fifth of `total_steps`.
  int64_t decay_steps = 0;
};

/// Settings for the parameters that `prefixes` select. The first group that selects one has it.
struct ParameterGroup {
  std::vector<std::string> prefixes{};
  float lr_scale = 1;
  /// If given, it applies to every tensor of the group, whatever its rank.
  std::optional<float> weight_decay{};
  /// If given, it takes the place of the optimizer's.
  std::optional<UpdateRule> rule{};
};

/// Matrices are the tensors of two or more dimensions.
enum class DecayOn : uint8_t { matrices, all };

/// For a context with ranks.
struct ParallelOptions {
  /// Each rank keeps the state of its own share of the parameters, and updates only those. After
  /// a step, `Tensor::grad` is right for only that share.
  bool shard_optimizer = false;
  /// What gradients are sent and summed in: fp32, or bf16 for half the bytes.
  DType gradient_dtype = DType::fp32;
  /// How much of the fp32 gradients is sent at once.
  int64_t bucket_bytes = 32 << 20;
};

struct OptimizerOptions {
  float lr = 3e-4F;
  float weight_decay = 0;
  DecayOn decay = DecayOn::matrices;
  /// The largest global norm of the gradients; 0 for no clipping.
  float clip_norm = 0;
  Schedule schedule{};
  std::vector<ParameterGroup> groups{};
  ParallelOptions parallel{};
  StateStorage state = StateStorage::fp32;
};

/// An update rule with what every rule needs: clipping and the schedule, on the device, and the
/// exchange between ranks. Copies refer to the same optimizer.
///
/// With ranks, it starts them all from the weights of rank 0, and a step takes the mean of their
/// gradients.
class Optimizer {
 public:
  Optimizer(const Parameters& parameters, const UpdateRule& rule,
            const OptimizerOptions& options = {});

  /// Updates the parameters that have a gradient. It does not look for overflow: GradScaler does.
  /// Gradients that a GradScaler has scaled, and not unscaled, are an InputError.
  void step();
  /// As `Parameters::zero_grad`.
  void zero_grad();

  /// Replaces the options' `lr`, in graphs that are already captured too.
  void set_lr(float lr);
  /// The steps taken and not skipped. Waits for the device.
  int64_t steps() const;

  const Parameters& parameters() const;

 private:
  friend class OptimizerEngine;

  std::shared_ptr<OptimizerEngine> engine_;
};

}  // namespace hs
