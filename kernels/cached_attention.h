#pragma once

#include "kernels/attention_mask.h"

namespace hs::kernels {

/// Appends the keys and values of `qkv` to a cache that holds `past` tokens of each sequence. Then
/// each query attends to the cache, as far as its own token.
struct CachedAttention {
  /// Its queries are the new tokens, and its keys are all the places of the cache.
  AttentionProblem problem;
  int64_t past;
  /// If not null, [batch], in place of `past`. One that leaves no room is reported.
  const int32_t* positions;
  BadIndex* bad_position;
  Input qkv;
  Output cache;  // [batch, capacity, 2 * kv_heads, head_size]
  const float* bias;
  Output y;
  /// Only for one new token on a GPU. Without positions of its own, RoPE takes the token's place.
  QkTransform transform;

  /// One for each head of each token, in the order of `y`.
  HS_HOST_DEVICE int64_t queries() const { return problem.batch * problem.queries * problem.heads; }
  HS_HOST_DEVICE int64_t most_keys() const {
    return positions ? problem.keys : past + problem.queries;
  }
  HS_HOST_DEVICE Input cached() const { return {cache.data, cache.dtype}; }

  HS_HOST_DEVICE int64_t past_of(int64_t sequence) const {
    return positions ? positions[sequence] : past;
  }
  HS_HOST_DEVICE int64_t most_past() const { return problem.keys - problem.queries; }
  HS_HOST_DEVICE bool has_room(int64_t held) const { return held >= 0 && held <= most_past(); }

  /// Where the cache takes the keys and values of token `token` of `qkv`.
  HS_HOST_DEVICE int64_t cache_row(int64_t token) const {
    const int64_t sequence = token / problem.queries;
    return (sequence * problem.keys + past_of(sequence) + token % problem.queries) *
           problem.key_stride;
  }

  struct Query {
    uint32_t sequence;
    uint32_t head;
    uint32_t token;  // among the sequence's new ones
    // In qkv.
    int64_t offset;
    int64_t new_key;
    // In the cache, `key_stride` apart.
    int64_t keys;
    int64_t values;
  };

  HS_HOST_DEVICE Query query(int64_t index) const {
    const AttentionProblem& p = problem;
    // In 32 bits, which a GPU divides several times faster.
    const uint32_t row = static_cast<uint32_t>(index) / static_cast<uint32_t>(p.heads);
    const uint32_t head = static_cast<uint32_t>(index) % static_cast<uint32_t>(p.heads);
    const uint32_t sequence = row / static_cast<uint32_t>(p.queries);
    const int64_t kv_column = head / p.group() * p.head_size;
    const int64_t keys = sequence * p.keys * p.key_stride + kv_column;
    return {.sequence = sequence,
            .head = head,
            .token = row - sequence * static_cast<uint32_t>(p.queries),
            .offset = row * p.query_stride + head * p.head_size,
            .new_key = row * p.query_stride + p.width() + kv_column,
            .keys = keys,
            .values = keys + p.kv_width()};
  }

  /// What is added to the query's score for `key`. The problem must have a bias.
  HS_HOST_DEVICE float bias_of(const Query& query, int64_t key) const {
    const uint32_t head = query.sequence * static_cast<uint32_t>(problem.heads) + query.head;
    return HeadMask<true>{problem, {.bias = bias}, head}.bias(static_cast<int>(query.token),
                                                              static_cast<int>(key));
  }
};

int64_t workspace_bytes(const Cpu&, const CachedAttention&);
int64_t workspace_bytes(const Cuda&, const CachedAttention&);
void run(const Cpu&, const CachedAttention&);
void run(const Cuda&, const CachedAttention&);

inline Description describe(const CachedAttention&) { return {"attention"}; }

}  // namespace hs::kernels
