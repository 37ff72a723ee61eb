#include "src/amp/loss_scaler.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "src/base/require.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

constexpr const char* kName = "GradScaler";

// A fixed scale may overflow now and then without anything being wrong with the model.
constexpr int64_t kFixedScalePatience = 100;

kernels::LossScaleRule rule_of(const GradScalerOptions& o) {
  require(std::isfinite(o.init_scale) && o.init_scale > 0, kName, "init_scale is ", o.init_scale,
          ", but must be positive");
  require(
      o.growth_factor >= 1 && o.backoff_factor > 0 && o.backoff_factor < 1 && o.growth_interval > 0,
      kName, "needs growth_factor >= 1, 0 < backoff_factor < 1 and growth_interval > 0");
  require(!o.dynamic || (o.min_scale > 0 && o.min_scale <= o.init_scale), kName, "min_scale is ",
          o.min_scale, ", but must be positive and at most init_scale (", o.init_scale, ")");
  return {.dynamic = o.dynamic,
          .growth = o.growth_factor,
          .backoff = o.backoff_factor,
          .growth_interval = o.growth_interval,
          .floor = o.min_scale,
          .patience = o.dynamic || o.init_scale == 1 ? 1 : kFixedScalePatience};
}

}  // namespace

LossScaler::LossScaler(const Context& context, const GradScalerOptions& options)
    : context_(context),
      rule_(rule_of(options)),
      is_trivial_(!options.dynamic && options.init_scale == 1),
      state_(DeviceArray<kernels::LossScaleState>::of(context, {.scale = options.init_scale})),
      failure_(state_of(context).backend->allocate_mapped(sizeof(kernels::LossScaleFailure))) {}

Tensor LossScaler::begin_step() {
  state_of(context_).recorder.host_effect([self = shared_from_this()] { self->raise_failure(); });
  return scale_tensor();
}

void LossScaler::note_scaled_backward() {
  state_of(context_).recorder.host_effect(
      [self = shared_from_this()] { self->has_scaled_backward_ = true; });
}

void LossScaler::require_scaled(const OptimizerEngine& optimizer, const char* action) const {
  require(has_scaled_backward_ || is_trivial_ || optimizer.active_parameters().empty(), kName,
          action,
          " would divide gradients that this scaler never scaled; call "
          "backward(scaler.scale(loss)) first");
}

Tensor LossScaler::scale_tensor() const {
  static_assert(offsetof(kernels::LossScaleState, scale) == 0);
  return tensor_over(context_, state_.memory(), {}, DType::fp32);
}

LossScaler::Client& LossScaler::track(const std::shared_ptr<OptimizerEngine>& optimizer) {
  const auto found = std::ranges::find(clients_, optimizer, &Client::optimizer);
  if (found != clients_.end()) return *found;
  require(optimizer->parameters().context() == context_, kName,
          "the optimizer is of another context");
  require(clients_.size() < kernels::UpdateLossScale::kMaxOptimizers, kName, "serves at most ",
          kernels::UpdateLossScale::kMaxOptimizers, " optimizers");
  clients_.push_back({optimizer, static_cast<int32_t>(parameter_names_.size())});
  for (const NamedTensor& parameter : optimizer->parameters().all()) {
    parameter_names_.push_back(parameter.name);
  }
  return clients_.back();
}

void LossScaler::unscale(const std::shared_ptr<OptimizerEngine>& optimizer) {
  Client& client = track(optimizer);
  require(client.stage == Stage::scaled, kName, "unscale comes after ",
          client.stage == Stage::unscaled ? "another unscale" : "step", ", with no update between");
  require_scaled(*optimizer, "unscale");
  optimizer->measure(scale(), true);
  client.stage = Stage::unscaled;
}

void LossScaler::step(const std::shared_ptr<OptimizerEngine>& optimizer) {
  Client& client = track(optimizer);
  require(client.stage != Stage::stepped, kName,
          "step comes after another step, with no update between");
  require_scaled(*optimizer, "step");
  // Unless the caller wanted to see them, the update unscales the gradients as it reads them.
  const bool scaled = client.stage == Stage::scaled;
  if (scaled) optimizer->measure(scale(), false);
  optimizer->update(scaled ? scale() : nullptr, true);
  client.stage = Stage::stepped;
}

void LossScaler::update() {
  kernels::UpdateLossScale args{rule_, state_.data(), failure()};
  int measured = 0;
  for (Client& client : clients_) {
    if (std::exchange(client.stage, Stage::scaled) == Stage::scaled) continue;
    client.optimizer->end_step();
    args.findings[measured++] = {client.optimizer->report().data(), client.first_parameter};
  }
  require(measured > 0, kName, "update needs a step before it");
  state_of(context_).executor.hold(failure_, 0);
  launch(context_, args);
  state_of(context_).recorder.host_effect(
      [self = shared_from_this()] { self->has_scaled_backward_ = false; });
}

void LossScaler::load(const GradScalerState& saved) {
  require(std::isfinite(saved.scale) && saved.scale > 0 && saved.clean_steps >= 0, kName,
          "cannot load a scale of ", saved.scale, " with ", saved.clean_steps, " clean steps");
  kernels::LossScaleState state = state_.read();
  state.scale = saved.scale;
  is_trivial_ = is_trivial_ && saved.scale == 1;
  state.clean_steps = saved.clean_steps;
  state_.write({&state, 1});
}

kernels::LossScaleFailure* LossScaler::failure() const {
  return reinterpret_cast<kernels::LossScaleFailure*>(failure_.get());
}

void LossScaler::raise_failure() const {
  const std::atomic_ref report{*failure()};
  const kernels::LossScaleFailure failed = report.load();
  state_of(context_).errors.raise();  // the likelier cause, if there are both
  if (failed.step == 0) return;
  report.store({});
  const std::string circumstance =
      rule_.dynamic ? concatenate(", even at the lowest loss scale, ", rule_.floor)
      : rule_.patience > 1
          ? concatenate(", as for ", rule_.patience, " steps in a row at this fixed loss scale")
          : "";
  throw Divergence{concatenate("step ", failed.step, ": the gradient of ",
                               parameter_names_[failed.parameter], " is not finite", circumstance,
                               "; the step was skipped. Try a lower learning rate, or clipping")};
}

}  // namespace hs
