// A product of fp32 matrices on the calling thread.
#pragma once

#include <cstdint>
#include <string>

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

/// c = a b, by oneDNN if the build has it. At most one factor is transposed.
void gemm(Factor a, Factor b, int64_t depth, Product c);

/// The fallback. This is the one instantiation of Eigen's product, which is slow to compile.
void eigen_gemm(Factor a, Factor b, int64_t depth, Product c);
std::string eigen_version();

}  // namespace hs::kernels::cpu
