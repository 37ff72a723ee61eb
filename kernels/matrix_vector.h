// Linear layers on one row, as in generation. They take as long as reading the weights does.
#pragma once

#include <optional>

#include "kernels/glu.h"
#include "kernels/matmul.h"

namespace hs::kernels {

struct MatrixVector {
  Matmul product;
  /// With it, the product's result is a gate and a value, and `c` gets their gated linear unit.
  std::optional<GateFunction> gate{};
};

bool can_run(const Cuda&, const MatrixVector&);
void run(const Cuda&, const MatrixVector&);

inline Description describe(const MatrixVector& args) { return describe(args.product); }

}  // namespace hs::kernels
