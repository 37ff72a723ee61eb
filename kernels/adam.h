// Adam's arguments and its arithmetic, which both back ends share.
#pragma once

#include <cmath>

#include "kernels/gradient_norm.h"
#include "kernels/kernel.h"

namespace hs::kernels {

enum class Decay : uint8_t { none, cosine, linear };

struct AdamSettings {
  float beta1;
  float beta2;
  float eps;
  float clip_norm;
  bool decoupled;  // AdamW; otherwise L2
  bool bias_correction;
  Decay decay;
  int64_t warmup_steps;
  int64_t total_steps;
  float min_lr;
};

/// What changes from step to step. It lives on the device, so a replayed graph advances it.
struct AdamState {
  int64_t steps = 0;  // skipped ones are not counted
  float base_lr = 0;
  float lr = 0;
  float gradient_factor = 1;  // unscales and clips
  int32_t skipped = 0;
};

/// One parameter's settings, its own count of updates and its factors for this step.
struct AdamParameter {
  float lr_scale = 1;
  float weight_decay = 0;
  int64_t updates = 0;
  float step_size = 0;
  float deviation_correction = 1;
  float shrink = 1;  // AdamW
  float l2 = 0;
};

/// Works out a step's factors, for all parameters.
struct AdamFactors {
  AdamSettings settings;
  AdamState* state;
  AdamParameter* parameters;
  const int32_t* active;  // the parameters that have a gradient
  int32_t active_count;
  const GradientReport* report;  // read only to clip or skip
  bool skip_non_finite;
  const float* loss_scale;  // null if the gradients are not scaled
};

/// Applies them to `chunks` of the arenas.
struct AdamUpdate {
  AdamSettings settings;
  const AdamState* state;
  const AdamParameter* parameters;
  Chunks chunks;
  const float* gradients;
  float* first_moments;
  float* second_moments;
  float* masters;  // if null, the weights are read from `halves`
  Output halves;
};

HS_HOST_DEVICE inline float scheduled_lr(const AdamSettings& s, float lr, int64_t steps_taken) {
  if (steps_taken < s.warmup_steps) {
    return lr * (static_cast<float>(steps_taken + 1) / static_cast<float>(s.warmup_steps));
  }
  if (s.decay == Decay::none) return lr;
  if (steps_taken >= s.total_steps) return s.min_lr;
  const float progress = static_cast<float>(steps_taken - s.warmup_steps) /
                         static_cast<float>(s.total_steps - s.warmup_steps);
  const float left =
      s.decay == Decay::cosine ? 0.5F * (1 + std::cos(3.14159265F * progress)) : 1 - progress;
  return s.min_lr + left * (lr - s.min_lr);
}

/// Decides whether to skip, and sets this step's learning rate and gradient factor.
HS_HOST_DEVICE inline void begin_step(const AdamFactors& a) {
  AdamState& state = *a.state;
  state.skipped = a.skip_non_finite && a.report->first_non_finite != kNoParameter;
  state.lr = scheduled_lr(a.settings, state.base_lr, state.steps);
  if (state.skipped) return;
  ++state.steps;
  state.gradient_factor = a.loss_scale ? 1 / *a.loss_scale : 1;
  if (a.settings.clip_norm > 0) {
    state.gradient_factor *= std::fmin(1.0F, a.settings.clip_norm / (a.report->norm + 1e-6F));
  }
}

HS_HOST_DEVICE inline void begin_update(const AdamSettings& s, float base_lr, AdamParameter& p) {
  const auto updates = static_cast<float>(++p.updates);
  // 1 - beta^updates, without the cancellation.
  const auto filled = [&](float beta) {
    return s.bias_correction ? -std::expm1(updates * std::log1p(beta - 1)) : 1;
  };
  const float lr = base_lr * p.lr_scale;
  p.step_size = lr / filled(s.beta1);
  p.deviation_correction = 1 / std::sqrt(filled(s.beta2));
  p.shrink = s.decoupled ? 1 - lr * p.weight_decay : 1;
  p.l2 = s.decoupled ? 0 : p.weight_decay;
}

HS_HOST_DEVICE inline void update(const AdamSettings& s, const AdamParameter& p, float gradient,
                                  float& weight, float& first, float& second) {
  gradient += p.l2 * weight;
  first = s.beta1 * first + (1 - s.beta1) * gradient;
  second = s.beta2 * second + (1 - s.beta2) * gradient * gradient;
  const float deviation = std::sqrt(second) * p.deviation_correction + s.eps;
  weight = weight * p.shrink - p.step_size * first / deviation;
}

void run(const Cpu&, const AdamFactors&);
void run(const Cpu&, const AdamUpdate&);
void run(const Cuda&, const AdamFactors&);
void run(const Cuda&, const AdamUpdate&);

inline Description describe(const AdamFactors&) { return {"optimizer"}; }
inline Description describe(const AdamUpdate&) { return {"optimizer"}; }

}  // namespace hs::kernels
