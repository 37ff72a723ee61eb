#include "halfstep/grad_scaler.h"

#include "halfstep/autocast.h"
#include "halfstep/ops.h"
#include "src/amp/loss_scaler.h"
#include "src/autograd/backward.h"

namespace hs {

GradScalerOptions GradScalerOptions::for_amp(Amp amp) {
  return amp.precision() == Precision::fp16 && amp.level() != OptLevel::O3 ? GradScalerOptions{}
                                                                           : fixed(1);
}

GradScalerOptions GradScalerOptions::fixed(float scale) {
  return {.dynamic = false, .init_scale = scale};
}

GradScaler::GradScaler(const Context& context, const GradScalerOptions& options)
    : scaler_(std::make_shared<LossScaler>(context, options)) {}

Tensor GradScaler::scale(const Tensor& loss) {
  const Autocast off{loss.context(), Precision::fp32};
  const Tensor scaled = mul(loss, scaler_->begin_step());
  return record("GradScaler::scale", {scaled}, scaled, [scaler = scaler_](const Backward& node) {
    scaler->note_scaled_backward();
    if (!scaler->is_trivial()) mark_loss_scaled(node);
    node.accumulate(0, node.gradient());
  });
}

void GradScaler::unscale(const Optimizer& optimizer) {
  scaler_->unscale(OptimizerEngine::of(optimizer));
}

void GradScaler::step(const Optimizer& optimizer) { scaler_->step(OptimizerEngine::of(optimizer)); }

void GradScaler::update() { scaler_->update(); }

GradScalerState GradScaler::state() const {
  const kernels::LossScaleState state = scaler_->state().read();
  scaler_->raise_failure();
  return {state.scale, state.clean_steps};
}

void GradScaler::load_state(const GradScalerState& state) { scaler_->load(state); }

}  // namespace hs
