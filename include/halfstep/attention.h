// Attention, and rotary positions.
#pragma once

#include <cstdint>
#include <optional>

#include "halfstep/linear.h"

namespace hs {

#pragma GCC visibility push(default)

struct AttentionOptions {
  int64_t heads = 1;
  /// A query sees no later key. If their numbers differ, the last query is level with the last key.
  bool causal = false;
  float dropout = 0;
  /// 0 for `heads`. With fewer, consecutive query heads share their keys and values.
  int64_t kv_heads = 0;
  /// What the scores are multiplied by: by default, 1 / sqrt(head size).
  std::optional<float> scale{};
};

/// Scaled dot-product self-attention, from qkv [batch, length, (heads + 2 * kv_heads) * head size]
/// to [batch, length, heads * head size]. The last axis holds all of Q, then K, then V.
Tensor attention(const Tensor& qkv, const AttentionOptions& options);

/// Slows RoPE's rotations by `factor`, for a model that was extended to longer texts.
struct RopeScaling {
  /// `linear` slows them all. `llama3` slows those that turn fewer than `low_freq_factor` times in
  /// `original_length` positions, keeps those that turn over `high_freq_factor` times, and blends
  /// the ones between.
  enum class Kind : uint8_t { none, linear, llama3 };

  Kind kind = Kind::none;
  float factor = 1;
  float low_freq_factor = 1;
  float high_freq_factor = 4;
  int64_t original_length = 8192;
};

struct RopeOptions {
  int64_t heads = 1;
  int64_t kv_heads = 0;
  float base = 10000;
  int64_t first_position = 0;
  RopeScaling scaling{};
};

/// Rotary positions for the queries and keys of `qkv`. Element i of a head rotates with element
/// i + head size / 2, as in Hugging Face's Llama.
Tensor rope(const Tensor& qkv, const RopeOptions& options);

struct CachedAttentionOptions {
  int64_t heads = 1;
  int64_t kv_heads = 0;
  /// The tokens of each sequence that the cache holds already.
  int64_t past = 0;
  /// int32 [1], in place of `past`, for one new token. It is read on the device, so that one Graph
  /// serves every token. One that does not fit the cache is an InputError when the host next waits.
  Tensor position{};
  /// Rotates the queries and keys first, at their places in the cache. Only its `base` and
  /// `scaling` are read.
  std::optional<RopeOptions> rope{};
};

/// Causal attention for generation, with no backward. It appends the keys and values of `qkv` to
/// `cache` [batch, capacity, 2 * kv_heads * head size], and attends to all that is there.
Tensor cached_attention(const Tensor& qkv, const Tensor& cache,
                        const CachedAttentionOptions& options);

/// What a query may see, and what is added to its scores. Each may be absent. They are read on the
/// device, so one graph serves every batch of a shape. A query that sees no key gives zeros.
struct AttentionMask {
  /// int32 [batch]: how many of each sequence's queries, and of its keys, are real. The rest are
  /// padding, which must be finite. A length out of range is an InputError when the host next
  /// waits.
  Tensor query_lengths{};
  Tensor key_lengths{};
  /// int32 [batch, queries] and [batch, keys]: a query sees only the keys that have its id. Without
  /// `key_documents`, the keys have the queries' ids.
  Tensor documents{};
  Tensor key_documents{};
  /// Added to the scaled scores. It broadcasts to [batch, heads, queries, keys], and gets a
  /// gradient.
  Tensor bias{};
};

namespace ops {

/// From q [batch, queries, heads * head size], and k and v [batch, keys, kv_heads * head size], as
/// linear layers give them, to the shape of `q`. The width of `k` gives `kv_heads`.
Tensor scaled_dot_product_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                    const AttentionOptions& options,
                                    const AttentionMask& mask = {});
/// `attention` of a packed `qkv`, with a mask.
Tensor masked_attention(const Tensor& qkv, const AttentionOptions& options,
                        const AttentionMask& mask);

/// `rope` of a packed `qkv` at int32 `positions` [length] or [batch, length], to which
/// `first_position` is added.
Tensor rope_at(const Tensor& qkv, const Tensor& positions, const RopeOptions& options);
/// The same for queries or keys alone: x [batch, length, heads * head size].
Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const RopeOptions& options);

/// `masked_attention` of `rope_at` of `linear`. Where it can, the rotation runs inside the matmul,
/// and its backward inside attention's. Without `positions`, each sequence counts from 0.
Tensor rotary_self_attention(const Tensor& x, const Tensor& qkv_weight, const Tensor& qkv_bias,
                             const Tensor& positions, const RopeOptions& rope_options,
                             const AttentionOptions& options, const AttentionMask& mask = {});

}  // namespace ops

using namespace ops;

#pragma GCC visibility pop

}  // namespace hs
