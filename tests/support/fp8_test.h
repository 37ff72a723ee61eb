// The reference rounds to a format's significant bits and knows nothing of scales, since a power
// of two changes no rounding unless a value is far too large or too small for it.
#pragma once

#include <cmath>

#include "src/ops/product.h"
#include "tests/support/op_test.h"

namespace hs::test::fp8 {

using kernels::Fp8Format;
using enum Fp8Format;

inline constexpr Amp kAllInFp8{Precision::fp8, OptLevel::O1, {.small_layers = true}};
/// A few values lie so near a tie that they are rounded the other way. Not rounding at all, or to
/// the other format, would be off by over 0.03.
inline constexpr double kTolerance = 0.01;

inline double with_bits(double value, int bits) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(fraction, bits)), exponent - bits);
}

inline int bits_of(Fp8Format format) { return format == e4m3 ? 4 : 3; }

inline double decoded(uint8_t code, Fp8Format format) {
  const int steps = 1 << (bits_of(format) - 1);
  const int exponent = code % 128 / steps;
  const double fraction = static_cast<double>(code % steps) / steps + (exponent > 0 ? 1 : 0);
  return std::ldexp(code < 128 ? fraction : -fraction,
                    std::max(exponent, 1) - (format == e4m3 ? 7 : 15));
}

struct Matrix {
  Matrix(int64_t height, int64_t width) : rows(height), columns(width), values(height * width) {}
  explicit Matrix(const Tensor& x) : Matrix(x.size() / x.dim(-1), x.dim(-1)) {
    std::ranges::copy(x.to_floats(), values.begin());
  }

  double& operator()(int64_t row, int64_t column) { return values[row * columns + column]; }

  Matrix rounded(Fp8Format format) const {
    Matrix result = *this;
    for (double& value : result.values) value = with_bits(value, bits_of(format));
    return result;
  }

  Matrix transposed() const {
    Matrix result{columns, rows};
    for (int64_t i = 0; i < rows * columns; ++i) result(i % columns, i / columns) = values[i];
    return result;
  }

  /// this other' + bias
  Matrix times(const Matrix& other, const Tensor& bias = {}) const {
    Matrix result{rows, other.rows};
    const std::vector<float> added = bias ? bias.to_floats() : std::vector<float>(other.rows);
    for (int64_t i = 0; i < rows * other.rows; ++i) {
      const double* a = &values[i / other.rows * columns];
      const double* b = &other.values[i % other.rows * columns];
      double sum = added[i % other.rows];
      for (int64_t k = 0; k < columns; ++k) sum += a[k] * b[k];
      result.values[i] = sum;
    }
    return result;
  }

  Matrix column_sums() const {
    Matrix result{1, columns};
    for (int64_t i = 0; i < rows * columns; ++i) result.values[i % columns] += values[i];
    return result;
  }

  int64_t rows;
  int64_t columns;
  std::vector<double> values;
};

/// NaN if there is one.
inline double error_of(const Tensor& actual, const Matrix& expected) {
  const std::vector<float> values = actual.to_floats();
  double errors = values.size() == expected.values.size() ? 0 : NAN;
  double squares = 0;
  for (size_t i = 0; i < std::min(values.size(), expected.values.size()); ++i) {
    errors += std::pow(values[i] - expected.values[i], 2);
    squares += std::pow(expected.values[i], 2);
  }
  return std::sqrt(errors / squares);
}

/// A layer by the recipe, in float64.
struct Layer {
  Matrix forward(const Matrix& x) const {
    return x.rounded(e4m3).times(Matrix{weight}.rounded(e4m3), bias);
  }

  /// Checks the parameters' gradients, and returns that of `x`.
  Matrix backward(const Matrix& x, const Matrix& exact_dy) const {
    const Matrix dy = exact_dy.rounded(e5m2);
    EXPECT_LT(error_of(weight.grad(), dy.transposed().times(x.rounded(e4m3).transposed())),
              kTolerance);
    if (bias) {
      EXPECT_LT(error_of(bias.grad(), dy.column_sums()), kTolerance);
    }
    return dy.times(Matrix{weight}.rounded(e4m3).transposed());
  }

  Tensor weight;
  Tensor bias;
};

class Fp8Test : public DeviceTest {
 protected:
  /// An fp32 leaf that holds bf16 values.
  Tensor leaf(const Shape& shape, float deviation = 1) {
    return variable(cast(scale(random(shape, DType::bf16), deviation), DType::fp32));
  }

  void check_linear(int64_t rows, int64_t inputs, int64_t outputs) {
    const Tensor x = leaf({rows, inputs});
    const Layer one = layer(inputs, outputs);
    const Tensor dy = scale(random({rows, outputs}, DType::bf16), 0x1p-30F);
    const Tensor y = in_fp8([&] { return linear(x, one.weight, one.bias); });
    backward(y, dy);
    EXPECT_LT(error_of(y, one.forward(Matrix{x})), 0x1p-8);
    EXPECT_LT(error_of(x.grad(), one.backward(Matrix{x}, Matrix{dy})), 1e-3);
  }

  Layer layer(int64_t inputs, int64_t outputs, bool with_bias = true) {
    return {leaf({outputs, inputs}, 1 / std::sqrt(static_cast<float>(inputs))),
            with_bias ? leaf({outputs}) : Tensor{}};
  }

  Tensor in_fp8(const std::function<Tensor()>& op, Amp amp = kAllInFp8) const {
    const Autocast autocast{context(), amp};
    return op();
  }

  /// Random rows, of which the last is `spike` times as large.
  Tensor with_spike(int64_t rows, int64_t columns, float spike) {
    std::vector<float> values = random_values(rows * columns);
    for (int64_t i = 1; i <= columns; ++i) values[rows * columns - i] *= spike;
    return Tensor::from_floats(context(), {rows, columns}, values, DType::bf16);
  }

  /// Other GPUs run each product in cuBLASLt, and keep what lies between them in bf16.
  bool has_fp8_epilogues() const { return !device().is_cuda() || is_hopper(); }

  void check_cast(const Tensor& x, Fp8Format format) const;
};

inline void Fp8Test::check_cast(const Tensor& x, Fp8Format format) const {
  const auto matrix = hs::Matrix::of(x, format == e4m3 ? Rounding::e4m3 : Rounding::e5m2,
                                     {true, true, format == e5m2});
  const auto codes_of = [&](const Factor& factor) {
    std::vector<uint8_t> codes(factor.rows * factor.depth);
    state_of(context()).host.download(codes.data(), address_of(factor.values), std::ssize(codes));
    return codes;
  };
  const double scale = matrix.plain.scale.item();
  const double smallest_step = decoded(1, format) * scale;
  const std::vector<uint8_t> plain = codes_of(matrix.plain);
  const std::vector<uint8_t> transposed = codes_of(matrix.transposed);
  const int64_t depth = matrix.transposed.depth;
  Matrix exact{x};
  Matrix stored = exact;
  int64_t wrong = 0;
  for (int64_t row = 0; row < depth; ++row) {
    for (int64_t column = 0; column < exact.columns; ++column) {
      const uint8_t code = row < exact.rows ? plain[row * exact.columns + column] : 0;
      wrong += transposed[column * depth + row] != code;
      if (row >= exact.rows) continue;
      const double value = exact(row, column);
      const bool is_normal = std::abs(value) >= std::ldexp(smallest_step, bits_of(format) - 1);
      stored(row, column) = decoded(code, format) * scale;
      wrong += stored(row, column) != (is_normal
                                           ? with_bits(value, bits_of(format))
                                           : std::nearbyint(value / smallest_step) * smallest_step);
    }
  }
  EXPECT_EQ(wrong, 0) << to_string(x.shape());
  EXPECT_LT(error_of(x, stored), format == e4m3 ? 0.04 : 0.08);
  if (!matrix.column_sums) return;
  EXPECT_LT(error_of(reshape(matmul(Tensor::full(context(), {1, matrix.column_sums.dim(0)}, 1),
                                    matrix.column_sums),
                             {-1}),
                     stored.column_sums()),
            1e-3);
}

inline const std::vector<TestTarget> kGpuInFp8{{Device::cuda(), Precision::fp8}};

}  // namespace hs::test::fp8
