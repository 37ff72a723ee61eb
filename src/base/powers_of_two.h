// Sizes are rounded up to few values, since each costs a graph, or the plans of a library.
#pragma once

#include <bit>
#include <cstdint>

namespace hs {

/// The least that is not under `size`.
inline int64_t power_of_two_from(int64_t size) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
}

/// The same up to `coarse`. Beyond it, the sizes halfway between two powers are taken too.
inline int64_t power_or_halfway_from(int64_t size, int64_t coarse) {
  const int64_t power = power_of_two_from(size);
  return power > coarse && size <= power / 4 * 3 ? power / 4 * 3 : power;
}

}  // namespace hs
