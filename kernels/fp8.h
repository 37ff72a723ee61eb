// Matrices that are rounded to 8 bits on their way into a product. Each has one scale, a power of
// two, which follows from its present values alone: nothing carries over from step to step.
//
// The scale is guessed from a sample, so that the kernel that makes the values can round them at
// once. If one did not fit, a second launch rounds them all again, with the scale that it needs.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstring>

#include "kernels/kernel.h"

namespace hs::kernels {

/// Weights and activations are e4m3, for its precision, and gradients are e5m2, for its range.
enum class Fp8Format : uint8_t { e4m3, e5m2 };

/// The largest value that is stored. e5m2 could hold more, but eight must add up within fp16.
HS_HOST_DEVICE constexpr float largest_of(Fp8Format format) {
  return format == Fp8Format::e4m3 ? 448 : 4096;
}

/// The scale with which values up to `limit` fit. It is NaN if `limit` is not finite, and then so
/// is every product.
HS_HOST_DEVICE inline float scale_for(float limit, Fp8Format format) {
  if (!(limit <= FLT_MAX)) return NAN;
  float scale = std::fmax(limit * (1 / largest_of(format)), FLT_MIN);
  uint32_t bits = 0;
  std::memcpy(&bits, &scale, sizeof bits);
  bits = (bits + 0x007FFFFF) & 0x7F800000;
  std::memcpy(&scale, &bits, sizeof bits);
  return scale;
}

/// `typical` is the mean of the largest magnitudes of short runs. The headroom makes second
/// launches rare, and still leaves typical values far above the format's smallest.
HS_HOST_DEVICE inline float guessed_limit(float typical, Fp8Format format) {
  return std::fmin(typical * (format == Fp8Format::e4m3 ? 256.0F : 4096.0F), FLT_MAX);
}

/// A row of FP8 is whole 16-byte units.
inline constexpr int kFp8Alignment = 16;
inline constexpr int64_t kRowsOfAColumnSum = 64;
/// Hopper's tensor cores add FP8 products with fewer bits than fp32 has. Sums of more terms than
/// this are added up in fp32 registers as they go, which is slower.
inline constexpr int64_t kLongestFastSum = 4096;

/// Tensor cores sum FP8 factors only along their rows, so a matrix may be wanted both ways.
struct Fp8Output {
  Fp8Format format = Fp8Format::e4m3;
  int rows = 0;
  int columns = 0;  // a multiple of kFp8Alignment
  /// What the stored values are to be multiplied by.
  float* scale = nullptr;
  // Each of these is null if it is not wanted.
  uint8_t* values = nullptr;
  /// [columns, padded_rows()]. The padding is finite, and in a gradient it is zero.
  uint8_t* transposed = nullptr;
  /// For a bias's gradient, so only of e5m2: the sums of each kRowsOfAColumnSum rounded rows.
  float* column_sums = nullptr;

  HS_HOST_DEVICE int padded_rows() const { return (rows + kFp8Alignment - 1) & -kFp8Alignment; }
};

struct CastToFp8 {
  Input x;  // bf16 on a GPU
  Fp8Output y;
  /// `y.scale` is read, not written. The caller knows that the values fit.
  bool has_scale = false;
  /// Only with `has_scale`: what each row is first multiplied by.
  const float* row_factors = nullptr;
};

/// Says that a product's factors are FP8: [m, k] by [n, k], the second of them e4m3. Their
/// `Input::dtype` is bf16, the type that they stand for.
struct Fp8Scales {
  Fp8Format a_format = Fp8Format::e4m3;
  const float* a = nullptr;
  const float* b = nullptr;
};

void run(const Cpu&, const CastToFp8&);
int64_t workspace_bytes(const Cuda&, const CastToFp8&);
void run(const Cuda&, const CastToFp8&);

}  // namespace hs::kernels
