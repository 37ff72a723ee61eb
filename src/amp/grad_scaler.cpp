#include "halfstep/grad_scaler.h"

#include "halfstep/autocast.h"
#include "halfstep/ops.h"
#include "src/amp/loss_scaler.h"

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

LossScaler& inside_of(const GradScaler& scaler) { return *scaler.scaler_; }

Tensor GradScaler::scale(const Tensor& loss) {
  const Autocast off{loss.context(), Precision::fp32};
  return mul(loss, scaler_->begin_step());
}

void GradScaler::unscale(const FusedAdam& adam) { scaler_->unscale(engine_of(adam)); }

void GradScaler::step(const FusedAdam& adam) { scaler_->step(engine_of(adam)); }

void GradScaler::update() { scaler_->update(); }

GradScalerState GradScaler::state() const {
  const kernels::LossScaleState state = scaler_->state().read();
  scaler_->raise_failure();
  return {state.scale, state.clean_steps};
}

void GradScaler::load_state(const GradScalerState& state) { scaler_->load(state); }

}  // namespace hs
