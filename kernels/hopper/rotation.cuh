// RoPE on sums that are still in registers. For heads of 32, 64 and 128, one thread holds both
// elements of a pair.
#pragma once

#include "kernels/cuda/sine.cuh"
#include "kernels/hopper/tensor_cores.cuh"
#include "kernels/rope.h"

namespace hs::kernels::hopper {

inline bool can_rotate(int64_t head_size) {
  return head_size == 32 || head_size == 64 || head_size == 128;
}

template <int HeadSize, int Columns>
__device__ void rotate_heads(Fragment<Columns>& sums, const RopeFrequencies& frequencies,
                             const float (&positions)[2], int columns) {
  constexpr int kHalf = HeadSize / 4;  // of a thread's elements of a head
#pragma unroll
  for (int i = 0; i < kHalf; ++i) {
    const auto [cosine, sine] =
        cuda::cosine_and_sine(positions[sums.side(i)] * frequencies(sums.column(i)));
#pragma unroll
    for (int head = 0; head < Columns / HeadSize; ++head) {
      if (head > 0 && head * HeadSize >= columns) continue;
      const int at = 2 * kHalf * head + i;
      const float first = sums[at];
      sums[at] = first * cosine - sums[at + kHalf] * sine;
      sums[at + kHalf] = sums[at + kHalf] * cosine + first * sine;
    }
  }
}

/// Rotates the heads in the first `columns`, at least one, for a tile whose rows are the tokens
/// from `first_token` on. `direction` is 1 or -1.
template <int Columns>
__device__ void rotate(Fragment<Columns>& sums, const RopeAngles& angles, int first_token,
                       int head_size, int columns, float direction) {
  const float positions[2]{direction * angles.position(first_token + sums.row(0)),
                           direction * angles.position(first_token + sums.row(1))};
  if (head_size == 32) {
    rotate_heads<32>(sums, angles.frequencies, positions, columns);
  } else if (head_size == 64) {
    rotate_heads<64>(sums, angles.frequencies, positions, columns);
  } else if constexpr (Columns == 128) {
    rotate_heads<128>(sums, angles.frequencies, positions, columns);
  }
}

}  // namespace hs::kernels::hopper
