// The one instantiation of Eigen's matrix product, which is slow to compile.
#pragma once

#include <cstdint>

namespace hs::kernels::cpu {

/// A row-major matrix whose rows are `stride` apart, to be used as it is or transposed.
struct Factor {
  const float* data;
  int64_t stride;
  bool transposed = false;
};

/// A row-major matrix to write.
struct Product {
  float* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;
  bool accumulate = false;
};

/// c = a b, on the calling thread. At most one factor is transposed.
void gemm(Factor a, Factor b, int64_t depth, Product c);

}  // namespace hs::kernels::cpu
