#pragma once

#include <cuda.h>

#include "kernels/kernel.h"

namespace hs::kernels::hopper {

/// The side of a tile. Its rows are then 128 bytes, the widest that TMA swizzles.
inline constexpr int kTile = 64;

/// Whether TMA can address row-major matrices of halves that start at `data`.
inline bool can_map(const void* data, int64_t rows, int64_t columns) {
  constexpr int64_t kLargest = 1 << 30;
  return reinterpret_cast<uintptr_t>(data) % 16 == 0 && columns % 8 == 0 && rows <= kLargest &&
         columns <= kLargest;
}

/// Describes a matrix of halves to TMA. What a tile has outside it is zero.
CUtensorMap map_tiles(const void* data, int64_t rows, int64_t columns);

/// The same for each head of [batch, length, heads, head_size], so that zeros fill up a narrow one.
/// A load brings `tokens` of them.
CUtensorMap map_heads(const void* data, int64_t batch, int64_t length, int64_t heads,
                      int64_t head_size, int64_t token_stride, unsigned tokens = kTile);

}  // namespace hs::kernels::hopper
