#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

/// From x [outer, first, middle, second, inner] to y [outer, second, middle, first, inner].
struct Transpose {
  Input x;
  Output y;
  int64_t size;
  int64_t first;
  int64_t middle;
  int64_t second;
  int64_t inner;

  /// Where element `index` of y is in x.
  HS_HOST_DEVICE int64_t source(int64_t index) const {
    const int64_t row = index / inner;
    const int64_t f = row % first;
    const int64_t m = row / first % middle;
    const int64_t s = row / (first * middle) % second;
    const int64_t outer = row / (first * middle * second);
    return (((outer * first + f) * middle + m) * second + s) * inner + index % inner;
  }
};

void run(const Cpu&, const Transpose&);
void run(const Cuda&, const Transpose&);

}  // namespace hs::kernels
