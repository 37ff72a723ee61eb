#pragma once

#include <optional>

#include "kernels/fp8.h"
#include "src/ops/op.h"

namespace hs {

using kernels::Fp8Format;

/// [rows, depth] values in FP8, which a product sums along their rows.
struct Fp8Factor {
  Fp8Format format;
  int64_t rows;
  int64_t depth;
  DeviceArray<uint8_t> values;
  DeviceArray<float> scale;
};

/// a b' + bias. It keeps its factors alive for the launch.
struct Fp8Product {
  kernels::InFp8<kernels::Matmul> into(kernels::Output c) const;

  /// For a kernel with an epilogue, whose own `product` says where the result goes.
  template <class Args>
  kernels::InFp8<Args> inside(Args args) const {
    const auto [product, a_format, a_scale, b_scale] = into(args.product.c);
    args.product = product;
    return {args, a_format, a_scale, b_scale};
  }

  Fp8Factor a;
  Fp8Factor b;
  Tensor bias{};
};

/// What is wanted of a matrix.
struct Fp8Forms {
  bool plain = false;
  bool transposed = false;
  bool column_sums = false;
};

/// A matrix that is rounded once, for all the products that it takes part in.
struct Fp8Matrix {
  /// Room for a kernel to write to. Without `known_scale`, that kernel chooses the scale.
  Fp8Matrix(const Context& context, int64_t row_count, int64_t column_count, Fp8Format of_format,
            Fp8Forms forms, const std::optional<DeviceArray<float>>& known_scale = {});

  /// Of the rows of a bf16 tensor. Only with `known_scale`, they may be multiplied by
  /// `row_factors`.
  static Fp8Matrix of(const Tensor& x, Fp8Format format, Fp8Forms forms,
                      const std::optional<DeviceArray<float>>& known_scale = {},
                      const Tensor& row_factors = {});

  kernels::Fp8Output output() const;

  Fp8Format format;
  int64_t rows;
  int64_t columns;
  DeviceArray<float> scale;
  std::optional<Fp8Factor> plain;
  std::optional<Fp8Factor> transposed;
  /// [parts, columns], which add up to the sums of the columns.
  Tensor column_sums;
};

/// The factor of a form that was asked for.
inline const Fp8Factor& factor(const std::optional<Fp8Factor>& form) {
  if (!form) throw Error{"an FP8 matrix lacks the form that a product needs"};
  return *form;
}

}  // namespace hs
