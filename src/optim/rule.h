#pragma once

#include <span>

#include "kernels/optimizer_step.h"
#include "src/nn/parameter_store.h"
#include "src/tensor/device_array.h"

namespace hs {

/// The elements of one parameter that this rank updates: all of them, unless the state is sharded.
struct Piece {
  int32_t parameter;
  int64_t offset;  // in the parameter
  int64_t size;
  int64_t arena_begin;
  int64_t state_begin;
};

/// What every rule of an optimizer reads in a step.
struct StepContext {
  Parameters parameters;
  bool is_sharded;
  DeviceArray<kernels::OptimizerState> optimizer;
  /// For each parameter. The host's copy has only the settings.
  std::vector<kernels::ParameterState> on_host;
  DeviceArray<kernels::ParameterState> on_device;
};

/// Parameters of one arena that have a gradient, with their rule's state.
struct RuleOperands {
  const Arena& arena;
  std::span<const Tensor> state;
  /// Their positions, which are the same on all ranks, and this rank's pieces of them.
  std::span<const int32_t> parameters;
  std::span<const Piece> pieces;
  /// The same elements, cut for a kernel.
  kernels::Chunks chunks;
};

/// The inside of an UpdateRule.
class Rule {
 public:
  struct Description {
    std::string name;
    std::vector<std::string> state;
    /// Whether it can do with pieces of a parameter.
    bool can_shard;
    /// Whether its launches take many parameters at once.
    bool is_fused;
  };

  explicit Rule(Description description) : description_(std::move(description)) {}
  virtual ~Rule() = default;

  const Description& description() const { return description_; }

  /// Zeros for the state at `index`, stored as `StateStorage::compact` asks. Only a fused
  /// rule is asked.
  virtual Tensor compact_state(const Context& /*context*/, size_t /*index*/,
                               int64_t /*size*/) const {
    return {};
  }

  /// The rule that updates the parameter at `position` in place of this one, or null.
  virtual std::shared_ptr<const Rule> stand_in(const ParameterStore& /*store*/,
                                               size_t /*position*/) const {
    return nullptr;
  }

  /// Launches the update, which must change nothing if the device says that the step is skipped.
  virtual void update(const StepContext& step, const RuleOperands& operands) const = 0;
  /// The same for two arenas, which a rule may give one launch.
  virtual void update_both(const StepContext& step, const RuleOperands& first,
                           const RuleOperands& second) const {
    update(step, first);
    update(step, second);
  }

 private:
  Description description_;
};

/// Throws InputError unless `value`, which is the option `name` of `rule`, is in [0, 1).
void require_fraction(const char* rule, const char* name, float value);

}  // namespace hs
