// A warpgroup rounds 64 x 128 values into shared memory, and writes them from there both ways.
#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/fp8.h"

namespace hs::kernels::cuda {

inline constexpr int kFp8Pack = 16;
inline constexpr int kFp8Columns = 2 * kFragmentRows;

/// A value past the format's largest becomes that, and NaN stays NaN.
template <Fp8Format Format>
__device__ uint16_t round_pair(float first, float second) {
  return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE,
                                  Format == Fp8Format::e4m3 ? __NV_E4M3 : __NV_E5M2);
}

template <Fp8Format Format>
__device__ uint32_t round_four(float a, float b, float c, float d) {
  return round_pair<Format>(a, b) | uint32_t{round_pair<Format>(c, d)} << 16;
}

/// The first or the second pair of e4m3 values in `word`.
__device__ inline float2 widen_pair(uint32_t word, int pair) {
  return __half22float2(
      __nv_cvt_fp8x2_to_halfraw2(static_cast<uint16_t>(word >> 16 * pair), __NV_E4M3));
}

__device__ inline float warp_sum(float value) { return full_warp_reduce(value, Add{}); }

class Fp8Tile {
 public:
  using Packs = uint4[kFragmentRows][kFp8Columns / kFp8Pack];

  __device__ explicit Fp8Tile(Packs& scratch) : scratch_(scratch), thread_(fresh_thread_index()) {}

  /// The place of elements `i` and `i + 1` of a Fragment of all 128 columns.
  __device__ uint16_t& pair_at(int i) const {
    return at<uint16_t>(thread() / kWarp * kWarpRows + lane() / 4 + i / 2 % 2 * 8,
                        i / 4 * 8 + lane() % 4 * 2);
  }

  /// Neither eight rows in a row nor the eight of one `transpose` meet in a bank.
  template <class Bytes>
  __device__ Bytes& at(unsigned row, unsigned column) const {
    const unsigned pack = (column / kFp8Pack) ^ (row % 8) ^ (row / 16 * 2);
    return reinterpret_cast<Bytes*>(&scratch_[row][pack])[column % kFp8Pack / sizeof(Bytes)];
  }

  /// Writes those of the first `Columns` that lie before column `end` of `y`.
  template <Fp8Format Format, int Columns = kFp8Columns>
  __device__ void write(const Fp8Output& y, float scale, Corner corner, int end) const {
    const int columns = end - corner.column;
    if (corner.row >= y.rows) return;
    if (y.values) write_rows<Columns>(y, corner, columns);
    if (!y.transposed && !y.column_sums) return;
#pragma unroll
    for (int i = 0; i < Columns / kFragmentRows; ++i) {
      const int column = i * kFragmentRows + thread() / kWarp * kFp8Pack;
      if (column < columns) write_columns<Format>(y, scale, corner, column);
    }
  }

 private:
  __device__ int thread() const { return static_cast<int>(thread_); }
  __device__ int lane() const { return static_cast<int>(thread_ % kWarp); }

  __device__ static uint64_t offset_of(unsigned row, unsigned column, unsigned stride) {
    return uint64_t{row} * stride + column;
  }

  template <int Columns>
  __device__ void write_rows(const Fp8Output& y, Corner corner, int columns) const {
    constexpr int kPacks = Columns / kFp8Pack;
    const int column = thread() % kPacks * kFp8Pack;
#pragma unroll
    for (int first = 0; first < kFragmentRows; first += kWarpgroup / kPacks) {
      const int row = first + thread() / kPacks;
      if (column >= columns || corner.row + row >= y.rows) continue;
      store_pack(y.values + offset_of(corner.row + row, corner.column + column, y.columns),
                 at<uint4>(row, column));
    }
  }

  /// A warp takes 16 columns. Each thread gets two of them, in 16 rows.
  __device__ void transpose(int column, uint4 (&packs)[2]) const {
    // ldmatrix transposes pairs of bytes, so each word holds two rows of the two columns.
    uint32_t w[8];
#pragma unroll
    for (int j = 0; j < 8; j += 4) {
      const int row = lane() % 8 / 2 * kFp8Pack + 2 * (j + lane() / 8) + lane() % 2;
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(w[j]), "=r"(w[j + 1]), "=r"(w[j + 2]), "=r"(w[j + 3])
                   : "r"(shared_address(&at<uint4>(row, column)))
                   : "memory");
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const unsigned bytes = i == 0 ? 0x6420 : 0x7531;
      packs[i] = {__byte_perm(w[0], w[1], bytes), __byte_perm(w[2], w[3], bytes),
                  __byte_perm(w[4], w[5], bytes), __byte_perm(w[6], w[7], bytes)};
    }
  }

  /// An e5m2 value is the upper byte of an fp16 one.
  __device__ static float sum_of_e5m2(uint4 pack) {
    const auto two = [](uint32_t word, unsigned bytes) {
      const uint32_t bits = __byte_perm(word, 0, bytes);
      return reinterpret_cast<const __half2&>(bits);
    };
    const auto four = [&](uint32_t word) { return __hadd2(two(word, 0x1404), two(word, 0x3424)); };
    const __half2 sums =
        __hadd2(__hadd2(four(pack.x), four(pack.y)), __hadd2(four(pack.z), four(pack.w)));
    return __low2float(sums) + __high2float(sums);
  }

  template <Fp8Format Format>
  __device__ void write_columns(const Fp8Output& y, float scale, Corner corner, int column) const {
    uint4 packs[2];
    transpose(column, packs);
    const int first = corner.column + column + lane() / 4 * 2;
    const int row = corner.row + lane() % 4 * kFp8Pack;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (y.transposed && row < y.rows) {
        store_pack(y.transposed + offset_of(first + i, row, y.padded_rows()), packs[i]);
      }
      if (Format != Fp8Format::e5m2 || !y.column_sums) continue;
      const float sum = sum_of_row(sum_of_e5m2(packs[i])) * scale;
      if (lane() % 4 == 0)
        y.column_sums[offset_of(corner.row / kFragmentRows, first + i, y.columns)] = sum;
    }
  }

  Packs& scratch_;
  unsigned thread_;
};

static_assert(kRowsOfAColumnSum == kFragmentRows && kFp8Alignment == kFp8Pack);

}  // namespace hs::kernels::cuda
