#pragma once

#include <cfloat>
#include <cmath>

#include "kernels/gradient_norm.h"
#include "kernels/kernel.h"

namespace hs::kernels {

struct LossScaleRule {
  bool dynamic;
  float growth;
  float backoff;
  int64_t growth_interval;
  float floor;
  int64_t patience;  // overflows in a row that end a run whose scale cannot fall
};

struct LossScaleState {
  float scale = 1;
  float last_scale = 1;  // the one that the last finished step used
  int64_t steps = 0;
  int64_t clean_steps = 0;
  int64_t stuck_steps = 0;
};

/// Written once, to memory that the host can read without waiting.
struct alignas(8) LossScaleFailure {
  int32_t step = 0;  // from 1; 0 while all is well
  int32_t parameter = 0;
};

struct UpdateLossScale {
  static constexpr int kMaxOptimizers = 8;

  /// An optimizer's findings, and the number of its first parameter among those of all.
  struct Findings {
    const GradientReport* report = nullptr;
    int32_t first_parameter = 0;
  };

  LossScaleRule rule;
  LossScaleState* state;
  LossScaleFailure* failure;
  Findings findings[kMaxOptimizers]{};

  HS_HOST_DEVICE void operator()() const {
    state->last_scale = state->scale;
    ++state->steps;
    for (const Findings& found : findings) {
      if (found.report && found.report->first_non_finite != kNoParameter) {
        back_off(found.first_parameter + found.report->first_non_finite);
        return;
      }
    }
    state->stuck_steps = 0;
    if (rule.dynamic && ++state->clean_steps >= rule.growth_interval) {
      if (state->scale * rule.growth <= FLT_MAX) state->scale *= rule.growth;
      state->clean_steps = 0;
    }
  }

  HS_HOST_DEVICE void back_off(int32_t parameter) const {
    state->clean_steps = 0;
    if (rule.dynamic && state->scale > rule.floor) {
      state->scale = std::fmax(state->scale * rule.backoff, rule.floor);
    } else if (++state->stuck_steps >= rule.patience && failure->step == 0) {
      *failure = {.step = static_cast<int32_t>(state->steps), .parameter = parameter};
    }
  }
};

inline void run(const Cpu& /*cpu*/, const UpdateLossScale& update) { update(); }
void run(const Cuda&, const UpdateLossScale&);

inline Description describe(const UpdateLossScale&) { return {"optimizer"}; }

}  // namespace hs::kernels
