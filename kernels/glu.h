// Gated linear units: y = f(gate) * value, where each row of x is the gate and then the value.
#pragma once

#include "kernels/activation.h"

namespace hs::kernels {

/// f(x) = x * sigmoid(x * (linear + cubic * x^2)), or else the exact GELU.
struct GateFunction {
  float linear;
  float cubic;
  bool is_exact_gelu = false;
};

inline constexpr GateFunction kSiluGate{1, 0};
inline constexpr GateFunction kGeluTanhGate{kGeluLinear, kGeluCubic};
inline constexpr GateFunction kGeluGate{0, 0, true};

struct GluForward {
  GateFunction f;
  Input x;   // [rows, 2 * width]
  Output y;  // [rows, width]
  int64_t rows;
  int64_t width;
};

struct GluBackward {
  GateFunction f;
  Input x;
  Input dy;
  Output dx;
  int64_t rows;
  int64_t width;
};

void run(const Cpu&, const GluForward&);
void run(const Cpu&, const GluBackward&);
void run(const Cuda&, const GluForward&);
void run(const Cuda&, const GluBackward&);

}  // namespace hs::kernels
