#include "halfstep/grad_scaler.h"

#include "halfstep/ops.h"
#include "src/amp/loss_scaler.h"

namespace hs {

GradScalerOptions GradScalerOptions::for_precision(Precision precision) {
  return precision == Precision::fp16 ? GradScalerOptions{} : fixed(1);
}

GradScalerOptions GradScalerOptions::fixed(float scale) {
  return {.dynamic = false, .init_scale = scale};
}

GradScaler::GradScaler(const Context& context, const GradScalerOptions& options)
    : scaler_(std::make_shared<LossScaler>(context, options)) {}

Tensor GradScaler::scale(const Tensor& loss) { return mul(loss, scaler_->begin_step()); }

void GradScaler::unscale(const FusedAdam& adam) { scaler_->unscale(engine_of(adam)); }

void GradScaler::step(const FusedAdam& adam) { scaler_->step(engine_of(adam)); }

void GradScaler::update() { scaler_->update(); }

float GradScaler::current_scale() const {
  const float scale = scaler_->state().read().scale;
  scaler_->raise_failure();
  return scale;
}

}  // namespace hs
