#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

/// A tensor [batch, length, heads + 2 * kv_heads, head_size]: each token's queries, then its keys,
/// then its values.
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
  HS_HOST_DEVICE int64_t qk_width() const { return width() + kv_width(); }
  HS_HOST_DEVICE int64_t packed_width() const { return all_heads() * head_size; }
};

}  // namespace hs::kernels
