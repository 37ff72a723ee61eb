#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

/// y = silu(gate) * value, where each row of x is the gate and then the value.
struct SwigluForward {
  Input x;   // [rows, 2 * width]
  Output y;  // [rows, width]
  int64_t rows;
  int64_t width;
};

struct SwigluBackward {
  Input x;
  Input dy;
  Output dx;
  int64_t rows;
  int64_t width;
};

void run(const Cpu&, const SwigluForward&);
void run(const Cpu&, const SwigluBackward&);
void run(const Cuda&, const SwigluForward&);
void run(const Cuda&, const SwigluBackward&);

}  // namespace hs::kernels
