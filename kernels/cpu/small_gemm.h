// Products of attention's blocks. They are in the cache already, and so small that a library would
// spend as long on packing them, or on generating a kernel for each length, as on multiplying.
#pragma once

#include "kernels/cpu/gemm.h"

namespace hs::kernels::cpu {

inline constexpr int64_t kRowMultiple = 8;
inline constexpr int64_t kColumnMultiple = 32;

/// c = a b, on the calling thread. The rows and columns of `c` are multiples of the two above, and
/// only `a` may be transposed.
void small_gemm(Factor a, Factor b, int64_t depth, Product c);

/// Writes the transpose of a dense matrix whose sizes are multiples of 16.
void transpose(const float* from, int64_t rows, int64_t columns, float* to);

}  // namespace hs::kernels::cpu
