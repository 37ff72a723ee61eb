#include "halfstep/optimizer.h"

#include <algorithm>

#include "halfstep/adam.h"
#include "src/autograd/tape.h"
#include "src/base/require.h"
#include "src/optim/engine.h"

namespace hs {

int64_t Schedule::decay_start() const {
  if (kind != Kind::wsd) return warmup_steps;
  const int64_t length = decay_steps > 0 ? decay_steps : kernels::ceil_div(total_steps, 5);
  return std::max(warmup_steps, total_steps - length);
}

Optimizer::Optimizer(const Parameters& parameters, const UpdateRule& rule,
                     const OptimizerOptions& options)
    : engine_(std::make_shared<OptimizerEngine>(parameters, rule, options)) {}

void Optimizer::step() {
  for (const int32_t i : engine_->active_parameters()) {
    const auto& [name, weight] = parameters().all()[i];
    require(!has_scaled_gradient(weight), "Optimizer", "the gradient of ", name,
            " still carries the loss scale; call GradScaler::step in place of this, or "
            "GradScaler::unscale before it");
  }
  if (engine_->clips()) engine_->measure(nullptr, false);
  engine_->update(nullptr, false);
}

void Optimizer::zero_grad() { engine_->parameters().zero_grad(); }

void Optimizer::set_lr(float lr) { engine_->set_lr(lr); }

int64_t Optimizer::steps() const { return engine_->step().optimizer.read().steps; }

const Parameters& Optimizer::parameters() const { return engine_->parameters(); }

FusedAdam::FusedAdam(const Parameters& parameters, const AdamOptions& options)
    : Optimizer(
          parameters,
          UpdateRule::adam({options.betas, options.eps, options.mode, options.bias_correction}),
          {.lr = options.lr,
           .weight_decay = options.weight_decay,
           .decay = options.decay,
           .clip_norm = options.clip_norm,
           .schedule = options.schedule,
           .groups = options.groups,
           .parallel = options.parallel,
           .state = options.state}) {}

}  // namespace hs
