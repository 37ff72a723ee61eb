// The CPU rounds as a GPU does, so that the recipe can be tried without one, and then multiplies
// the rounded values in a wider type. It looks at all the values for its scale, not at a sample.
#include "kernels/fp8.h"

#include <bit>
#include <utility>

#include "kernels/copy.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/matmul_paths.h"
#include "kernels/cpu/parallel.h"
#include "kernels/fused_matmul.h"

namespace hs::kernels {

using namespace cpu;

namespace {

constexpr int64_t kShortRun = 32;
constexpr uint8_t kNan = 0x7F;
constexpr uint8_t kSign = 0x80;

class Codec {
 public:
  explicit Codec(Fp8Format format)
      : mantissa_bits_(format == Fp8Format::e4m3 ? 3 : 2),
        bias_(format == Fp8Format::e4m3 ? 7 : 15),
        largest_(largest_of(format)) {
    for (int code = 0; code < kSign; ++code) {
      const int exponent = code >> mantissa_bits_;
      const int significand = code - (std::max(exponent - 1, 0) << mantissa_bits_);
      values_[code] = std::ldexp(static_cast<float>(significand),
                                 std::max(exponent, 1) - bias_ - mantissa_bits_);
      values_[code | kSign] = -values_[code];
    }
    values_[kNan] = NAN;
  }

  /// To the nearest, and to the even one of two.
  uint8_t encode(float value) const {
    const float magnitude = std::min(largest_, std::abs(value));  // never NaN, in this order
    const int exponent = std::max(std::bit_cast<int32_t>(magnitude) >> 23, 128 - bias_);
    // Adding this leaves the rounded significand in the lowest bits.
    const int32_t large = (exponent + 23 - mantissa_bits_) << 23;
    const int significand = std::bit_cast<int32_t>(magnitude + std::bit_cast<float>(large)) - large;
    const int code = ((exponent + bias_ - 128) << mantissa_bits_) + significand;
    return std::isnan(value) ? kNan : code | (std::signbit(value) ? kSign : 0);
  }

  float decode(uint8_t code) const { return values_[code]; }

 private:
  int mantissa_bits_;
  int bias_;
  float largest_;
  std::array<float, 256> values_{};
};

const Codec& codec_of(Fp8Format format) {
  static const Codec e4m3{Fp8Format::e4m3};
  static const Codec e5m2{Fp8Format::e5m2};
  return format == Fp8Format::e4m3 ? e4m3 : e5m2;
}

/// It passes over NaN, which stays NaN when it is rounded.
float largest_in(const float* values, int64_t count) {
  float largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(values[i]));
  return largest;
}

float find_scale(Input x, int64_t size, Fp8Format format) {
  float largest = 0;
  double sum = 0;
  Run scratch;
  for (int64_t first = 0; first < size; first += kShortRun) {
    const int64_t count = std::min(kShortRun, size - first);
    const float of_run = largest_in(load(x, first, count, scratch.data()), count);
    largest = std::max(largest, of_run);
    sum += of_run;
  }
  const auto typical = static_cast<float>(sum / static_cast<double>(ceil_div(size, kShortRun)));
  return scale_for(std::max(largest, guessed_limit(typical, format)), format);
}

/// Of up to kRowsOfAColumnSum rows and kRunSize columns.
void cast_block(const CastToFp8& args, int64_t first_row, int64_t first_column) {
  const Fp8Output& y = args.y;
  const Codec& codec = codec_of(y.format);
  const int64_t count = std::min(kRunSize, y.columns - first_column);
  Run scratch;
  Run sums{};
  std::array<std::array<uint8_t, kRunSize>, kRowsOfAColumnSum> codes{};
  for (int64_t i = 0; i < std::min(kRowsOfAColumnSum, y.rows - first_row); ++i) {
    const int64_t at = (first_row + i) * y.columns + first_column;
    const float* values = load(args.x, at, count, scratch.data());
    const float multiplier = (args.row_factors ? args.row_factors[first_row + i] : 1) / *y.scale;
    for (int64_t j = 0; j < count; ++j) codes[i][j] = codec.encode(values[j] * multiplier);
    if (y.values) std::copy_n(codes[i].data(), count, y.values + at);
    for (int64_t j = 0; y.column_sums && j < count; ++j) sums[j] += codec.decode(codes[i][j]);
  }
  const int64_t height = std::min(kRowsOfAColumnSum, y.padded_rows() - first_row);
  for (int64_t j = 0; j < count; ++j) {
    const int64_t column = first_column + j;
    for (int64_t i = 0; y.transposed && i < height; ++i) {
      y.transposed[column * y.padded_rows() + first_row + i] = codes[i][j];
    }
    if (!y.column_sums) continue;
    y.column_sums[first_row / kRowsOfAColumnSum * y.columns + column] = sums[j] * *y.scale;
  }
}

int64_t bytes_taken(int64_t size, DType dtype) { return round_up(size * size_of(dtype), 64); }

/// Takes an array from the front of the workspace.
Output take(Cpu& cpu, int64_t size, DType dtype) {
  return {std::exchange(cpu.workspace, cpu.workspace + bytes_taken(size, dtype)), dtype};
}

/// bf16 holds every FP8 value.
Input decoded(Cpu& cpu, Input factor, int64_t size, Fp8Format format) {
  const Output wide = take(cpu, size, DType::bf16);
  const auto* codes = static_cast<const uint8_t*>(factor.data);
  const Codec& codec = codec_of(format);
  for_each_run(cpu, size, [&](int64_t offset, int64_t count) {
    Run values;
    for (int64_t i = 0; i < count; ++i) values[i] = codec.decode(codes[offset + i]);
    store(wide, offset, count, values.data());
  });
  return as_input(wide);
}

/// With its bias, in fp32. The result is taken from the workspace, and the rest is free again.
float* widened_product(Cpu& cpu, const Matmul& product) {
  const MatmulShape& s = product.shape;
  const Output result = take(cpu, s.m * s.n, DType::fp32);
  Cpu rest = cpu;
  const Input a = decoded(rest, product.a, s.m * s.k, product.scales.a_format);
  const Input b = decoded(rest, product.b, s.n * s.k, Fp8Format::e4m3);
  run(rest, Matmul{s, a, b, {}, result});

  auto* sums = static_cast<float*>(result.data);
  const float scale = *product.scales.a * *product.scales.b;
  parallel_for(cpu, s.m, s.n, [&](int64_t row) {
    Run bias{};
    for (int64_t first = 0; first < s.n; first += kRunSize) {
      const int64_t count = std::min(kRunSize, s.n - first);
      if (product.bias.data) widen(product.bias, first, count, bias.data());
      float* values = sums + row * s.n + first;
      for (int64_t i = 0; i < count; ++i) values[i] = values[i] * scale + bias[i];
    }
  });
  return sums;
}

/// In place. They are then stored as the bf16 values that they have become.
void round_derivatives(const Cpu& cpu, float* derivatives, int64_t size) {
  const Codec& codec = codec_of(Fp8Format::e4m3);
  parallel_for(cpu, ceil_div(size, kShortRun), kShortRun, [&](int64_t index) {
    float* values = derivatives + index * kShortRun;
    const int64_t count = std::min(kShortRun, size - index * kShortRun);
    const float scale = scale_for(largest_in(values, count), Fp8Format::e4m3);
    for (int64_t i = 0; i < count; ++i) {
      values[i] = codec.decode(codec.encode(values[i] / scale)) * scale;
    }
  });
}

int64_t elements_of(const Fp8Output& y) { return int64_t{y.rows} * y.columns; }

void activate(const Cpu& cpu, const ActivatedLinear& args) {
  const bool is_gated = args.activation.is_gated;
  const Nonlinearity f = args.activation.f;
  const GateFunction gate = args.activation.gate;
  const int64_t rows = args.rounded.rows;
  const int64_t width = args.rounded.columns;
  Cpu rest = cpu;
  const Input product{widened_product(rest, args.product)};
  const Output hidden = take(rest, rows * width, DType::fp32);
  is_gated ? run(cpu, GluForward{gate, product, hidden, rows, width})
           : run(cpu, Activate{f, product, {}, hidden, rows * width});
  run(cpu, CastToFp8{as_input(hidden), args.rounded});
  if (!args.saved[0]) return;

  const int64_t size = rows * width * args.activation.parts();
  const Output derivatives = take(rest, size, DType::fp32);
  run(cpu, Fill{hidden, rows * width, 1});
  is_gated ? run(cpu, GluBackward{gate, product, as_input(hidden), derivatives, rows, width})
           : run(cpu, Activate{f, product, as_input(hidden), derivatives, size});
  round_derivatives(cpu, static_cast<float*>(derivatives.data), size);
  run(cpu, Convert{as_input(derivatives), {args.saved[0], DType::bf16}, size});
}

void differentiate(const Cpu& cpu, const ActivatedLinear& args) {
  const int parts = args.activation.parts();
  const int64_t width = args.rounded.columns / parts;
  Cpu rest = cpu;
  const float* product = widened_product(rest, args.product);
  auto* gradient = static_cast<float*>(take(rest, elements_of(args.rounded), DType::fp32).data);
  parallel_for(cpu, int64_t{args.rounded.rows} * parts, width, [&](int64_t part) {
    float* values = gradient + part * width;
    widen({args.saved[0], DType::bf16}, part * width, width, values);
    cpu::multiply(width, product + part / parts * width, values);
  });
  run(cpu, CastToFp8{{gradient}, args.rounded});
}

}  // namespace

void run(const Cpu& cpu, const CastToFp8& args) {
  const Fp8Output& y = args.y;
  if (!args.has_scale) *y.scale = find_scale(args.x, elements_of(y), y.format);
  const int64_t across = ceil_div(y.columns, kRunSize);
  parallel_for(cpu, ceil_div(y.rows, kRowsOfAColumnSum) * across, kRowsOfAColumnSum * kRunSize,
               [&](int64_t block) {
                 cast_block(args, block / across * kRowsOfAColumnSum, block % across * kRunSize);
               });
}

int64_t cpu::fp8::scratch_bytes(const Cpu& cpu, const Matmul& product) {
  const MatmulShape& s = product.shape;
  return bytes_taken(s.m * s.n, DType::fp32) + bytes_taken(s.m * s.k, DType::bf16) +
         bytes_taken(s.n * s.k, DType::bf16) +
         workspace_bytes(cpu, Matmul{s, product.a, product.b});
}

void cpu::fp8::multiply(const Cpu& cpu, const Matmul& product) {
  Cpu rest = cpu;
  run(cpu, Convert{{widened_product(rest, product)}, product.c, product.shape.m * product.shape.n});
}

int64_t workspace_bytes(const Cpu& cpu, const ActivatedLinear& args) {
  const int64_t results = args.pass == Pass::forward ? 1 + args.activation.parts() : 1;
  return fp8::scratch_bytes(cpu, args.product) +
         results * bytes_taken(elements_of(args.rounded), DType::fp32);
}

void run(const Cpu& cpu, const ActivatedLinear& args) {
  args.pass == Pass::forward ? activate(cpu, args) : differentiate(cpu, args);
}

}  // namespace hs::kernels
