// Matrices as the tensor cores read them, and their products. A linear layer's three products are
// the same in every precision:
//
//     y  = {x.plain,       weight.plain}
//     dx = {dy.plain,      weight.transposed}
//     dw = {dy.transposed, x.transposed}
#pragma once

#include "kernels/fused_matmul.h"
#include "src/ops/op.h"
#include "src/ops/recipe.h"
#include "src/tensor/kernel_choice.h"

namespace hs {

/// [rows, depth] values, which a product sums along their rows.
struct Factor {
  /// The same memory, which FP8 cannot be read from.
  Factor transposed() const { return {values, depth, rows, rounding, !is_mn_major}; }

  Tensor values{};  // in FP8, two to an element of bf16
  int64_t rows = 0;
  int64_t depth = 0;
  Rounding rounding = Rounding::none;
  bool is_mn_major = false;  // stored as [depth, rows]
  Tensor scale{};            // of FP8
};

/// What is wanted of a matrix in FP8, where each form takes memory.
struct Forms {
  bool plain = false;
  bool transposed = false;
  bool column_sums = false;
};

/// A matrix that is rounded once, for all the products that it takes part in.
struct Matrix {
  /// Of the rows of `x`. Only with `known_scale`, FP8 may multiply them by `row_factors`.
  static Matrix of(const Tensor& x, Rounding rounding = Rounding::none, Forms forms = {},
                   const Tensor& known_scale = {}, const Tensor& row_factors = {});
  /// FP8 for a kernel to write. Without `known_scale`, that kernel chooses the scale.
  static Matrix allocate(const Context& context, int64_t rows, int64_t columns, Rounding rounding,
                         Forms forms, const Tensor& known_scale = {});

  kernels::Fp8Output output() const;

  /// Before it was rounded. A matrix that a kernel wrote in FP8 has none.
  Tensor source{};
  Factor plain{};
  Factor transposed{};
  /// In FP8: [parts, columns], which add up to the sums of the columns.
  Tensor column_sums{};
};

/// a b' + thin_a thin_b' + bias. It keeps its factors alive for the launch.
struct Product {
  /// A linear layer's forward product.
  static Product of(const Matrix& x, const Matrix& weight, const Tensor& bias);

  /// For a kernel with an epilogue. `c` may be absent, to ask whether the kernel takes the rest.
  kernels::AdaptedMatmul into(kernels::Output c) const;
  /// With no epilogue. Any of its sizes may be 0.
  void run(kernels::Output c) const;

  Factor a;
  Factor b;
  Tensor bias{};
  /// Of adapters, if there are any. They are never in FP8.
  Factor thin_a{};
  Factor thin_b{};
  int64_t batches = 1;
  kernels::Pass pass = kernels::Pass::forward;
};

/// Of a gradient, that gives a bias's.
void sum_columns(const Tensor& x, kernels::Output sums);

/// `choose_kernel` for one of our own matmul kernels, which the settings may rule out.
template <class Args>
auto choose_matmul_kernel(const Context& context, const Args& args) {
  auto choice = choose_kernel(context, args);
  const bool is_ruled_out = context.kernels().matmul == KernelChoice::reference;
  if (is_ruled_out && (choice.kernel || !choice.reason.empty())) {
    choice = {nullptr, std::string{state_of(context).why_reference}};
  }
  return choice;
}

/// The product of all the sizes of `x` but the last.
inline int64_t leading_size(const Tensor& x) {
  return count_elements({x.shape().begin(), x.shape().end() - 1});
}

/// The shape of `x` with another last size.
inline Shape with_width(const Tensor& x, int64_t width) {
  Shape shape = x.shape();
  shape.back() = width;
  return shape;
}

}  // namespace hs
