#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

/// The column of each row's largest element.
struct Argmax {
  Input x;
  int32_t* columns;
  int64_t rows;
  int64_t width;

  /// As in PyTorch, NaN is larger than any number, and of equal ones the first wins.
  HS_HOST_DEVICE static bool beats(float a, int32_t a_column, float b, int32_t b_column) {
    if (a == b || (a != a && b != b)) return a_column < b_column;
    return a > b || a != a;
  }
};

void run(const Cpu&, const Argmax&);
void run(const Cuda&, const Argmax&);

inline Description describe(const Argmax&) { return {"reduction"}; }

}  // namespace hs::kernels
