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

/// Describes [batches, rows, columns] halves to TMA. What a tile has outside is zero.
/// Rows are `row_stride` apart, or adjacent if that is 0.
CUtensorMap map_tiles(const void* data, int64_t rows, int64_t columns, int64_t batches = 1,
                      int64_t row_stride = 0);

}  // namespace hs::kernels::hopper
