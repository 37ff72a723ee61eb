// What a step does whatever the update rule: skip, unscale, clip, and follow the schedule.
#pragma once

#include <cmath>

#include "kernels/encoding.h"
#include "kernels/gradient_norm.h"
#include "kernels/kernel.h"
#include "kernels/random.h"

namespace hs::kernels {

enum class Decay : uint8_t { none, cosine, linear };

struct StepSettings {
  float clip_norm;
  Decay decay;
  int64_t warmup_steps;
  int64_t decay_start;  // not before the warm-up ends
  int64_t total_steps;
  float min_lr;
};

/// What changes from step to step. It lives on the device, so a replayed graph advances it.
struct OptimizerState {
  int64_t steps = 0;  // skipped ones are not counted
  float base_lr = 0;
  float lr = 0;
  float gradient_factor = 1;  // unscales and clips
  int32_t skipped = 0;
};

/// For the compact elements from `first` on in an arena. They follow from the step's number, so a
/// resumed run rounds as an unbroken one does.
struct UpdateDithers {
  HS_HOST_DEVICE UpdateDithers(const OptimizerState& optimizer, int64_t first)
      : weights(of(optimizer, 0).from(first)),
        states{of(optimizer, 1).from(first), of(optimizer, 2).from(first)} {}

  HS_HOST_DEVICE static Dither of(const OptimizerState& optimizer, uint64_t array) {
    return Dither{static_cast<uint32_t>(random_bits(array, optimizer.steps))};
  }

  Dither weights;
  Dither states[2];
};

/// One parameter's settings, its own count of updates, and what they come to in this step.
struct ParameterState {
  float lr_scale = 1;
  float weight_decay = 0;
  int64_t updates = 0;
  float lr = 0;
  float step = 0;  // `updates`, this one included
};

struct BeginStep {
  StepSettings settings;
  OptimizerState* state;
  ParameterState* parameters;
  const int32_t* active;  // the parameters that have a gradient
  int32_t active_count;
  const GradientReport* report;  // read only to clip or skip
  bool skip_non_finite;
  const float* loss_scale;  // null if the gradients are not scaled
};

HS_HOST_DEVICE inline float scheduled_lr(const StepSettings& s, float lr, int64_t steps_taken) {
  if (steps_taken < s.warmup_steps) {
    return lr * (static_cast<float>(steps_taken + 1) / static_cast<float>(s.warmup_steps));
  }
  if (s.decay == Decay::none || steps_taken < s.decay_start) return lr;
  const float last = s.min_lr < lr ? s.min_lr : lr;  // a decay never climbs
  if (steps_taken >= s.total_steps) return last;
  const float progress = static_cast<float>(steps_taken - s.decay_start) /
                         static_cast<float>(s.total_steps - s.decay_start);
  const float left =
      s.decay == Decay::cosine ? 0.5F * (1 + std::cos(3.14159265F * progress)) : 1 - progress;
  return last + left * (lr - last);
}

/// Decides whether to skip, and sets this step's learning rate and gradient factor.
HS_HOST_DEVICE inline void advance_optimizer(const BeginStep& a) {
  OptimizerState& state = *a.state;
  state.skipped = a.skip_non_finite && a.report->first_non_finite != kNoParameter;
  state.lr = scheduled_lr(a.settings, state.base_lr, state.steps);
  if (state.skipped) return;
  ++state.steps;
  state.gradient_factor = a.loss_scale ? 1 / *a.loss_scale : 1;
  if (a.settings.clip_norm > 0) {
    state.gradient_factor *= std::fmin(1.0F, a.settings.clip_norm / (a.report->norm + 1e-6F));
  }
}

/// For the `index`-th active parameter, after `advance_optimizer`.
HS_HOST_DEVICE inline void advance_parameter(const BeginStep& a, int32_t index) {
  if (a.state->skipped) return;
  ParameterState& parameter = a.parameters[a.active[index]];
  parameter.step = static_cast<float>(++parameter.updates);
  parameter.lr = a.state->lr * parameter.lr_scale;
}

inline void run(const Cpu& /*cpu*/, const BeginStep& args) {
  advance_optimizer(args);
  for (int32_t i = 0; i < args.active_count; ++i) advance_parameter(args, i);
}
void run(const Cuda&, const BeginStep&);

inline Description describe(const BeginStep&) { return {"optimizer"}; }

}  // namespace hs::kernels
