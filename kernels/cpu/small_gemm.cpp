#include "kernels/cpu/small_gemm.h"

#include <cstring>

#include "kernels/cpu/vectors.h"

namespace hs::kernels::cpu {
namespace {

// As much of `b` as stays in the first-level cache while the rows of `a` go by.
constexpr int64_t kDepthAtOnce = 128;

using Floats16 = float __attribute__((vector_size(64)));
#ifdef __AVX__
using NativeFloats = float __attribute__((vector_size(32)));
#else
using NativeFloats = float __attribute__((vector_size(16)));
#endif

/// A tile of `Rows` rows and two vectors, which is summed in registers.
template <class Vector, int64_t Rows>
struct Tile {
  static constexpr int64_t kLanes = sizeof(Vector) / sizeof(float);
  static constexpr int64_t kColumns = 2 * kLanes;

  static void multiply(Factor a, Factor b, int64_t depth, Product c) {
    const int64_t down = a.transposed ? 1 : a.stride;
    const int64_t across = a.transposed ? a.stride : 1;
    Vector sums[Rows][2] = {};
    for (int64_t k = 0; k < depth; ++k) {
      Vector left;
      Vector right;
      std::memcpy(&left, b.data + k * b.stride, sizeof left);
      std::memcpy(&right, b.data + k * b.stride + kLanes, sizeof right);
#pragma GCC unroll 8
      for (int64_t i = 0; i < Rows; ++i) {
        const float factor = a.data[i * down + k * across];
        sums[i][0] += factor * left;
        sums[i][1] += factor * right;
      }
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < 2 * Rows; ++i) {
      float* to = c.data + i / 2 * c.stride + i % 2 * kLanes;
      Vector total = {};
      if (c.accumulate) std::memcpy(&total, to, sizeof total);
      total += sums[i / 2][i % 2];
      std::memcpy(to, &total, sizeof total);
    }
  }
};

const float* element(Factor f, int64_t row, int64_t column) {
  return f.data + (f.transposed ? column * f.stride + row : row * f.stride + column);
}

template <class Vector, int64_t Rows>
void multiply_tiles(Factor a, Factor b, int64_t depth, Product c) {
  constexpr int64_t kColumns = Tile<Vector, Rows>::kColumns;
  for (int64_t done = 0; done < depth; done += kDepthAtOnce) {
    for (int64_t column = 0; column < c.columns; column += kColumns) {
      for (int64_t row = 0; row < c.rows; row += Rows) {
        Tile<Vector, Rows>::multiply(
            {element(a, row, done), a.stride, a.transposed}, {element(b, done, column), b.stride},
            std::min(kDepthAtOnce, depth - done),
            {c.data + row * c.stride + column, Rows, kColumns, c.stride, c.accumulate || done > 0});
      }
    }
  }
}

constexpr int64_t kSide = 16;
using Square = std::array<float, kSide * kSide>;

/// A perfect shuffle rotates the bits of each index by one, so four of them swap row and column.
void shuffle(const Square& from, Square& to) {
  constexpr int64_t kHalf = kSide * kSide / 2;
#pragma GCC unroll 8
  for (int64_t i = 0; i < kHalf; ++i) {
    to[2 * i] = from[i];
    to[2 * i + 1] = from[kHalf + i];
  }
}

void transpose_square(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  alignas(64) Square square;
  alignas(64) Square other;
  for (int64_t i = 0; i < kSide; ++i) {
    each(kSide, [&](int64_t j) { square[i * kSide + j] = from[i * from_stride + j]; });
  }
  for (int twice = 0; twice < 2; ++twice) {
    shuffle(square, other);
    shuffle(other, square);
  }
  for (int64_t i = 0; i < kSide; ++i) {
    each(kSide, [&](int64_t j) { to[i * to_stride + j] = square[i * kSide + j]; });
  }
}

}  // namespace

void small_gemm(Factor a, Factor b, int64_t depth, Product c) {
  if (has_avx512()) {
    with_avx512([=] { multiply_tiles<Floats16, kRowMultiple>(a, b, depth, c); });
  } else {
    multiply_tiles<NativeFloats, kRowMultiple / 2>(a, b, depth, c);  // with half the registers
  }
}

void transpose(const float* from, int64_t rows, int64_t columns, float* to) {
  vectorized([=] {
    for (int64_t row = 0; row < rows; row += kSide) {
      for (int64_t column = 0; column < columns; column += kSide) {
        transpose_square(from + row * columns + column, columns, to + column * rows + row, rows);
      }
    }
  });
}

}  // namespace hs::kernels::cpu
