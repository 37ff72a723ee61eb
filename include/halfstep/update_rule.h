#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "halfstep/tensor.h"

namespace hs {
class OptimizerEngine;
class Rule;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

enum class AdamMode : uint8_t {
  adamw,  ///< weight decay shrinks the weights
  l2,     ///< weight decay is added to the gradient
};

struct AdamRuleOptions {
  std::array<float, 2> betas{0.9F, 0.999F};
  float eps = 1e-8F;
  AdamMode mode = AdamMode::adamw;
  bool bias_correction = true;
};

/// As in torch.optim.SGD, weight decay is added to the gradient.
struct SgdOptions {
  float momentum = 0.9F;
  bool nesterov = false;
};

/// As torch.optim.Muon with adjust_lr_fn="match_rms_adamw", so it shares AdamW's rate and decay.
struct MuonOptions {
  float momentum = 0.95F;
  bool nesterov = true;
  /// For the parameters that Muon leaves to Adam.
  AdamRuleOptions adam{};
};

/// One parameter in one step, in fp32. A rule gives `weight` and `state` their new values, by
/// assignment or in place. They are copies, which the optimizer keeps unless the step is skipped.
struct ParameterUpdate {
  Tensor weight{};
  std::vector<Tensor> state{};

  /// Combined over the ranks, unscaled and clipped.
  Tensor gradient{};
  /// Scalars on the device, so that a replayed graph follows them: the parameter's scheduled rate,
  /// and the number of this update, from 1.
  Tensor lr{};
  Tensor step{};
  float weight_decay = 0;
  std::string name{};
};

struct CustomRuleOptions {
  /// Such as "lion". Logs show it, and a saved state is loaded only by a rule of the same name.
  std::string name{};
  /// The names of the tensors that each parameter keeps. They have its shape and start as zeros.
  std::vector<std::string> state{};
  /// Called under NoGrad for each parameter that has a gradient; in a graph, only at the capture.
  std::function<void(ParameterUpdate&)> update{};
  /// Whether each element is updated by itself. Only then can the state be sharded, in which case
  /// `update` gets flat pieces of a parameter.
  bool elementwise = false;
};

/// Named state, and how a gradient changes it and the weights. An Optimizer does all the rest.
class UpdateRule {
 public:
  /// Each of these two updates all its parameters in one launch.
  static UpdateRule adam(const AdamRuleOptions& options = {});
  static UpdateRule sgd(const SgdOptions& options = {});

  /// Muon for the tensors of two dimensions, and Adam for tables and all others. It follows
  /// `Parameters::mark_as_table` and `Parameters::split_rows`.
  static UpdateRule muon(const MuonOptions& options = {});

  /// One of your own, written with ops.
  static UpdateRule custom(CustomRuleOptions options);

  /// The fp32 tensors that it keeps for each parameter; with Muon, for each of its matrices.
  const std::vector<std::string>& state_names() const;

 private:
  friend class OptimizerEngine;

  explicit UpdateRule(std::shared_ptr<const Rule> rule) : rule_(std::move(rule)) {}

  std::shared_ptr<const Rule> rule_;
};

}  // namespace hs
