// How the tensor cores spread a matrix over the registers of four warps. It is the same for
// mma.sync, where each warp multiplies its own 16 rows, and for Hopper's wgmma.
#pragma once

#include "kernels/cuda/pack.cuh"

namespace hs::kernels::cuda {

inline constexpr int kWarpgroup = 4 * kWarp;
inline constexpr int kWarpRows = 16;
inline constexpr int kFragmentRows = 4 * kWarpRows;

/// A thread's share of 64 x Columns sums: two rows, and two neighbours in every eight columns.
template <int Columns>
struct Fragment {
  static constexpr int kSize = Columns / 2;

  /// Which of the thread's two rows holds element `i`.
  __device__ static constexpr int side(int i) { return i / 2 % 2; }
  __device__ static int row(int side) {
    const auto thread = static_cast<int>(threadIdx.x % kWarpgroup);
    return thread / kWarp * kWarpRows + thread % kWarp / 4 + 8 * side;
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

}  // namespace hs::kernels::cuda
