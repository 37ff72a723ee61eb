#include "kernels/cpu/gemm.h"

#include <Eigen/Core>

#include "kernels/cpu/onednn/onednn.h"

namespace hs::kernels::cpu {
namespace {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Stride = Eigen::OuterStride<>;

Eigen::Map<const Matrix, Eigen::Unaligned, Stride> stored(Factor f, int64_t rows, int64_t columns) {
  return {f.data, f.transposed ? columns : rows, f.transposed ? rows : columns, Stride{f.stride}};
}

}  // namespace

void gemm(Factor a, Factor b, int64_t depth, Product c) {
  if constexpr (kWithOnednn) {
    onednn::gemm(a, b, depth, c);
  } else {
    eigen_gemm(a, b, depth, c);
  }
}

std::string eigen_version() {
  return std::to_string(EIGEN_WORLD_VERSION) + '.' + std::to_string(EIGEN_MAJOR_VERSION) + '.' +
         std::to_string(EIGEN_MINOR_VERSION);
}

void eigen_gemm(Factor a, Factor b, int64_t depth, Product c) {
  const auto left = stored(a, c.rows, depth);
  const auto right = stored(b, depth, c.columns);
  Eigen::Map<Matrix, Eigen::Unaligned, Stride> result{c.data, c.rows, c.columns, Stride{c.stride}};
  if (!c.accumulate) result.setZero();
  if (a.transposed) {
    result.noalias() += left.transpose() * right;
  } else if (b.transposed) {
    result.noalias() += left * right.transpose();
  } else {
    result.noalias() += left * right;
  }
}

}  // namespace hs::kernels::cpu
