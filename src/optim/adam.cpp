#include "halfstep/adam.h"

#include "src/optim/adam_engine.h"

namespace hs {

FusedAdam::FusedAdam(const Parameters& parameters, const AdamOptions& options)
    : engine_(std::make_shared<AdamEngine>(parameters, options)) {}

const std::shared_ptr<AdamEngine>& engine_of(const FusedAdam& adam) { return adam.engine_; }

void FusedAdam::step() {
  if (engine_->clips()) engine_->measure(nullptr, false);
  engine_->update(nullptr, false);
}

void FusedAdam::zero_grad() { engine_->parameters().zero_grad(); }

void FusedAdam::set_lr(float lr) { engine_->set_lr(lr); }

int64_t FusedAdam::steps() const { return engine_->state().read().steps; }

const Parameters& FusedAdam::parameters() const { return engine_->parameters(); }

}  // namespace hs
