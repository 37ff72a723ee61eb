// The update rules that run as one launch over all parameters. Each is its arithmetic alone, which
// both back ends share: `factors` once for a parameter, and `update` for each of its elements.
#pragma once

#include <cmath>
#include <variant>

#include "kernels/optimizer_step.h"

namespace hs::kernels {

inline constexpr int kMostStates = 2;

struct AdamArithmetic {
  static constexpr int kStates = 2;

  struct Factors {
    float step_size;
    float deviation_correction;
    float shrink;  // AdamW
    float l2;
  };

  HS_HOST_DEVICE Factors factors(const ParameterState& p) const {
    // 1 - beta^step, without the cancellation.
    const auto filled = [&](float beta) {
      return bias_correction ? -std::expm1(p.step * std::log1p(beta - 1)) : 1;
    };
    return {.step_size = p.lr / filled(beta1),
            .deviation_correction = 1 / std::sqrt(filled(beta2)),
            .shrink = decoupled ? 1 - p.lr * p.weight_decay : 1,
            .l2 = decoupled ? 0 : p.weight_decay};
  }

  HS_HOST_DEVICE void update(const Factors& p, float gradient, float& weight, float& first,
                             float& second) const {
    gradient += p.l2 * weight;
    first = beta1 * first + (1 - beta1) * gradient;
    second = beta2 * second + (1 - beta2) * gradient * gradient;
    const float deviation = std::sqrt(second) * p.deviation_correction + eps;
    weight = weight * p.shrink - p.step_size * first / deviation;
  }

  float beta1;
  float beta2;
  float eps;
  bool decoupled;  // AdamW; otherwise L2
  bool bias_correction;
};

/// As torch.optim.SGD, with no dampening. Without momentum it keeps no state.
template <bool Momentum>
struct SgdArithmetic {
  static constexpr int kStates = Momentum ? 1 : 0;

  HS_HOST_DEVICE ParameterState factors(const ParameterState& p) const { return p; }

  HS_HOST_DEVICE void update(const ParameterState& p, float gradient, float& weight,
                             float& velocity, float& /*unused*/) const {
    gradient += p.weight_decay * weight;
    if constexpr (Momentum) {
      velocity = momentum * velocity + gradient;
      gradient = nesterov ? gradient + momentum * velocity : velocity;
    }
    weight -= p.lr * gradient;
  }

  float momentum = 0;
  bool nesterov = false;
};

using UpdateArithmetic = std::variant<AdamArithmetic, SgdArithmetic<false>, SgdArithmetic<true>>;

/// The arrays of an arena that `chunks` cut up.
struct UpdateOperands {
  const OptimizerState* optimizer;
  const ParameterState* parameters;
  Chunks chunks;
  Input gradients;
  Stored states[kMostStates];
  Stored weights;
  Output shadows;  // beside plain fp32 masters
};

/// Two arenas share a launch, since the vectors' alone would leave the GPU idle. The second may
/// have no chunks. If it has any, its states are encoded as the first's are.
struct FusedUpdate {
  UpdateArithmetic arithmetic;
  UpdateOperands first;
  UpdateOperands second{};
};

void run(const Cpu&, const FusedUpdate&);
void run(const Cuda&, const FusedUpdate&);

inline Description describe(const FusedUpdate&) { return {"optimizer"}; }

}  // namespace hs::kernels
