#pragma once

#include <cmath>

#include "kernels/kernel.h"

namespace hs::kernels {

/// The first three share a tensor. `mixed` is attention's result, in a tensor of its own.
enum class Part : uint8_t { queries, keys, values, mixed };

/// Where one head's [length, head_size] matrix lies in a tensor.
struct HeadPlace {
  int64_t offset;
  int64_t stride;
};

/// A tensor [batch, length, heads + 2 * kv_heads, head_size]: each token's queries, then its keys,
/// then its values. Each `group()` consecutive query heads share a key head and a value head.
struct QkvShape {
  int64_t batch = 0;
  int64_t length = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;

  HS_HOST_DEVICE int64_t tokens() const { return batch * length; }
  HS_HOST_DEVICE int64_t all_heads() const { return heads + 2 * kv_heads; }
  HS_HOST_DEVICE int64_t width() const { return heads * head_size; }
  HS_HOST_DEVICE int64_t kv_width() const { return kv_heads * head_size; }
  HS_HOST_DEVICE int64_t packed_width() const { return all_heads() * head_size; }
  HS_HOST_DEVICE float scale() const { return 1 / std::sqrt(static_cast<float>(head_size)); }

  // Heads are counted in 32 bits, which a GPU divides several times faster.
  HS_HOST_DEVICE uint32_t group() const {
    return static_cast<uint32_t>(heads) / static_cast<uint32_t>(kv_heads);
  }

  /// Which of a token's `all_heads()` holds that part for query head `head`.
  HS_HOST_DEVICE int64_t slot(Part part, uint32_t head) const {
    if (part == Part::queries) return head;
    return heads + (part == Part::values ? kv_heads : 0) + head / group();
  }

  /// `index` counts query heads through the whole batch.
  HS_HOST_DEVICE HeadPlace place(Part part, uint32_t index) const {
    const int64_t first_token = index / static_cast<uint32_t>(heads) * length;
    const uint32_t head = index % static_cast<uint32_t>(heads);
    if (part == Part::mixed) return {first_token * width() + head * head_size, width()};
    return {first_token * packed_width() + slot(part, head) * head_size, packed_width()};
  }
};

}  // namespace hs::kernels
