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
    bool is_elementwise;
    /// Whether it updates all its parameters in one launch.
    bool is_fused;
  };

  explicit Rule(Description description) : description_(std::move(description)) {}
  virtual ~Rule() = default;

  const Description& description() const { return description_; }

  /// Launches the update, which must change nothing if the device says that the step is skipped.
  virtual void update(const StepContext& step, const RuleOperands& operands) const = 0;

 private:
  Description description_;
};

}  // namespace hs
