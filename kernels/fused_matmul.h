// Matmuls of our own, for half types on Hopper. They do to a result, while it is still on the chip,
// what would otherwise take another pass through memory.
#pragma once

#include <optional>

#include "kernels/activation.h"
#include "kernels/matmul.h"

namespace hs::kernels {

/// A Matmul whose `a` is not transposed, and whose `c` has a's type and is overwritten. The product
/// is rounded to that type before anything else is done to it, as between two ops.
struct FusedMatmul {
  Matmul product;
  /// c = f(product), and `slope`, if wanted, is f'(product).
  std::optional<Nonlinearity> f;
  Output slope;
  /// c = product * factor, element by element.
  Input factor;
  int columns = 0;
};

/// A Matmul whose `a`, the gradient of a layer's output, is transposed, and whose `b` is not.
struct WeightGradient {
  Matmul product;
  /// [m]: the sums of `a` along k.
  Output dbias;
  int columns = 0;
  int splits = 0;
};

bool can_run(const Cuda&, const FusedMatmul&);
bool can_run(const Cuda&, const WeightGradient&);
/// Against cuBLASLt's kernels and any pass that they would leave to be done.
bool is_faster(const Cuda&, const FusedMatmul&);
bool is_faster(const Cuda&, const WeightGradient&);
void run(const Cuda&, const FusedMatmul&);
void run(const Cuda&, const WeightGradient&);

inline Description describe(const FusedMatmul& args) { return describe(args.product); }
inline Description describe(const WeightGradient& args) { return describe(args.product); }

}  // namespace hs::kernels
