// How the tensor cores spread a matrix over the registers of four warps. It is the same for
// mma.sync, where each warp multiplies its own 16 rows, and for Hopper's wgmma.
#pragma once

#include "kernels/cuda/pack.cuh"

namespace hs::kernels::cuda {

inline constexpr int kWarpgroup = 4 * kWarp;
inline constexpr int kWarpRows = 16;
inline constexpr int kFragmentRows = 4 * kWarpRows;

/// Where a tile of a matrix begins.
struct Corner {
  int row;
  int column;
};

/// Within the warpgroup. It is read anew at each call, or the compiler would keep all the addresses
/// that follow from it in registers that the sums need.
__device__ inline unsigned fresh_thread_index() {
  unsigned index = 0;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index % kWarpgroup;
}

/// A thread's share of 64 x Columns sums: two rows, and two neighbours in every eight columns.
template <int Columns>
struct Fragment {
  static constexpr int kSize = Columns / 2;

  /// Which of the thread's two rows holds element `i`.
  __device__ static constexpr int side(int i) { return i / 2 % 2; }
  __device__ static int row(int side) {
    const unsigned thread = threadIdx.x % kWarpgroup;
    return static_cast<int>(thread / kWarp * kWarpRows + thread % kWarp / 4) + 8 * side;
  }
  __device__ static int column(int i) {
    return i / 4 * 8 + static_cast<int>(threadIdx.x % 4) * 2 + i % 2;
  }

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }

  float values[kSize];
};

template <int Columns>
__device__ void scale(Fragment<Columns>& sums, float factor) {
#pragma unroll
  for (int i = 0; i < sums.kSize; ++i) sums[i] *= factor;
}

/// Of the four threads that share a row.
__device__ inline float sum_of_row(float value) {
  value += __shfl_xor_sync(0xFFFFFFFF, value, 1);
  return value + __shfl_xor_sync(0xFFFFFFFF, value, 2);
}

/// A lane keeps the first or the second `Half` of its sums, and sends the other to the lane that
/// keeps that.
template <int Half>
__device__ void fold(float (&sums)[16]) {
  const bool keeps_second = (threadIdx.x & 2 * Half) != 0;
#pragma unroll
  for (int i = 0; i < Half; ++i) {
    const float first = sums[i];
    const float second = sums[i + Half];
    sums[i] = (keeps_second ? second : first) +
              __shfl_xor_sync(0xFFFFFFFF, keeps_second ? first : second, 2 * Half);
  }
}

/// Adds up `value(i)`, for a Fragment of 64 columns, over the warp's rows. Lane l gets columns 2 l
/// and 2 l + 1.
template <class Value>
__device__ float2 sum_down_warp(const Value& value) {
  float sums[16];
#pragma unroll
  for (int i = 0; i < 16; ++i) sums[i] = value(i / 2 * 4 + i % 2) + value(i / 2 * 4 + i % 2 + 2);
  fold<8>(sums);
  fold<4>(sums);
  fold<2>(sums);
  return {sums[0], sums[1]};
}

}  // namespace hs::kernels::cuda
