// Batches are padded to few sizes, since each costs a graph, or the plans of a library.
#pragma once

#include <algorithm>

#include "halfstep/tensor.h"
#include "src/base/powers_of_two.h"
#include "src/generation/page_pool.h"

namespace hs {

/// A power of two or, where padding would cost more time than another shape, halfway to the next.
/// A CPU's time follows the rows from the first on.
inline int64_t padded_size(int64_t size, const Context& context) {
  return power_or_halfway_from(size, context.device().is_cuda() ? 128 : 4);
}

/// `rows` rows of `width` numbers: the start of each list, and then `padding`.
inline std::vector<int32_t> padded_table(const std::vector<std::span<const int32_t>>& lists,
                                         int64_t rows, int64_t width, int32_t padding) {
  std::vector<int32_t> table(rows * width, padding);
  for (int64_t row = 0; row < std::ssize(lists); ++row) {
    std::copy_n(lists[row].begin(), std::min(width, std::ssize(lists[row])),
                table.begin() + row * width);
  }
  return table;
}

}  // namespace hs
