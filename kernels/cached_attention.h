#pragma once

#include "kernels/rope.h"

namespace hs::kernels {

/// Appends the keys and values of `qkv` to a cache that holds `past` tokens of each sequence. Then
/// each query attends to the cache, as far as its own token.
struct CachedAttention {
  QkvShape shape;
  int64_t past;
  int64_t capacity;
  Input qkv;
  Output cache;  // [batch, capacity, 2 * kv_heads, head_size]
  Output y;
  /// If not null, the kernel reads `past` here, and reports one that leaves no room.
  const int32_t* position;
  BadIndex* bad_position;
  /// Only for one token on a GPU: whether the kernel first rotates the queries and keys.
  bool rotates;
  RopeFrequencies frequencies;

  /// One for each head of each token, in the order of `y`.
  HS_HOST_DEVICE int64_t queries() const { return shape.tokens() * shape.heads; }
  HS_HOST_DEVICE int64_t most_keys() const { return position ? capacity : past + shape.length; }
  HS_HOST_DEVICE int64_t cache_width() const { return 2 * shape.kv_width(); }
  HS_HOST_DEVICE Input cached() const { return {cache.data, cache.dtype}; }

  /// Where the cache takes the keys and values of token `token` of `qkv`.
  HS_HOST_DEVICE int64_t cache_row(int64_t token) const {
    return (token / shape.length * capacity + past + token % shape.length) * cache_width();
  }

  struct Query {
    int64_t offset;  // in qkv
    int64_t seen;    // the number of keys
    int64_t keys;    // in the cache, `cache_width()` apart
    int64_t values;
  };

  HS_HOST_DEVICE Query query(int64_t index) const {
    // In 32 bits, which a GPU divides several times faster.
    const uint32_t token = static_cast<uint32_t>(index) / static_cast<uint32_t>(shape.heads);
    const uint32_t head = static_cast<uint32_t>(index) % static_cast<uint32_t>(shape.heads);
    const uint32_t sequence = token / static_cast<uint32_t>(shape.length);
    const int64_t keys =
        sequence * capacity * cache_width() + head / shape.group() * shape.head_size;
    return {token * shape.packed_width() + head * shape.head_size,
            past + token - sequence * shape.length + 1, keys, keys + shape.kv_width()};
  }
};

int64_t workspace_bytes(const Cpu&, const CachedAttention&);
int64_t workspace_bytes(const Cuda&, const CachedAttention&);
void run(const Cpu&, const CachedAttention&);
void run(const Cuda&, const CachedAttention&);

inline Description describe(const CachedAttention&) { return {"attention"}; }

}  // namespace hs::kernels
