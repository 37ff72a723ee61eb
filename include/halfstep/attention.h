// Attention, and rotary positions.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "halfstep/linear.h"

namespace [[gnu::visibility("default")]] hs {

struct AttentionOptions {
  int64_t heads = 1;
  /// A query sees no later key. If their numbers differ, the last query is level with the last key.
  bool causal = false;
  float dropout = 0;
  /// 0 for `heads`. With fewer, consecutive query heads share their keys and values.
  int64_t kv_heads = 0;
  /// What the scores are multiplied by: by default, 1 / sqrt(head size).
  std::optional<float> scale{};
  /// A query sees only the keys that are fewer than this many places away: itself and the
  /// `window` - 1 before it and, unless `causal`, as many after it. 0 for no limit.
  int64_t window = 0;
};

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

/// Slows RoPE's rotations by `factor`, for a model that was extended to longer texts.
struct RopeScaling {
  /// `linear` slows them all. `llama3` slows those that turn fewer than `low_freq_factor` times in
  /// `original_length` positions, keeps those that turn over `high_freq_factor` times, and blends
  /// the ones between. `yarn` does the same with a blend that is linear in the pair's number.
  /// `longrope` slows each pair by a factor of its own.
  enum class Kind : uint8_t { none, linear, llama3, yarn, longrope };

  Kind kind = Kind::none;
  float factor = 1;
  /// YaRN calls these two beta_slow and beta_fast.
  float low_freq_factor = 1;
  float high_freq_factor = 4;
  int64_t original_length = 8192;
  /// What the rotated elements are multiplied by.
  float attention_factor = 1;
  /// Whether YaRN's blend starts and ends at whole pairs.
  bool truncate = true;
  /// LongRoPE's, for a sequence of up to `original_length` tokens and for a longer one.
  std::vector<float> short_factors{};
  std::vector<float> long_factors{};
};

struct RopeOptions {
  int64_t heads = 1;
  int64_t kv_heads = 0;
  float base = 10000;
  int64_t first_position = 0;
  RopeScaling scaling{};
  /// False for a tensor of queries or of keys alone, with `heads` heads.
  bool packed = true;
  /// Only so many elements at the start of each head rotate; 0 for all.
  int64_t width = 0;
};

/// What happens to each head of the queries and keys before they meet: an RMSNorm, and then RoPE.
/// Each part may be absent.
struct QkTransform {
  /// The norms' weights, [head size].
  Tensor q_norm{};
  Tensor k_norm{};
  float norm_eps = 1e-5F;
  /// Only its `base`, `scaling` and `width` are read.
  std::optional<RopeOptions> rope{};
  /// int32 [length] or [batch, length]. Without them, a token's position is its place in its
  /// sequence.
  Tensor positions{};
  /// int32 [batch], for LongRoPE: the last position of each row's text, if the row is only a part.
  Tensor last_positions{};
  /// The norms' gains are 1 + their weights.
  bool zero_centered = false;
};

/// The keys and values of the tokens so far, and where the next ones go.
struct AttentionCache {
  /// [batch, capacity, 2 * kv_heads * head size] or, with `pages`, [pages, page size, the same].
  Tensor keys_and_values{};
  /// The tokens of each row that it holds already.
  int64_t past = 0;
  /// int32 [batch], in place of `past`: that number for each row. It is read on the device, so that
  /// one Graph serves every step. One that leaves no room is an InputError when the host next
  /// waits.
  Tensor positions{};
  /// int32 [batch, pages of a row]: which pages hold each row's tokens, in order. Rows may share
  /// those that are full. A page holds a multiple of 16 tokens.
  Tensor pages{};
};

/// Scaled dot-product self-attention, from qkv [batch, length, (heads + 2 * kv_heads) * head size]
/// to [batch, length, heads * head size]. The last axis holds all of Q, then K, then V.
Tensor attention(const Tensor& qkv, const AttentionOptions& options,
                 const AttentionMask& mask = {});

/// `attention` of linear(x, qkv), with its queries and keys transformed. Where it can, the
/// transform runs inside the matmul, and RoPE's backward inside attention's.
Tensor self_attention(const Tensor& x, const Weight& qkv, const QkTransform& transform,
                      const AttentionOptions& options, const AttentionMask& mask = {});

/// Attention for generation: always causal, with no dropout and no backward. It appends the keys
/// and values of `qkv` to the cache, and attends to all that is there. `bias` broadcasts to
/// [batch, heads, new tokens, capacity].
Tensor cached_attention(const Tensor& qkv, const AttentionCache& cache,
                        const AttentionOptions& options, const QkTransform& transform = {},
                        const Tensor& bias = {});

/// Rotary positions for the queries and keys of `x`. Element i of a head rotates with element
/// i + width / 2, as in Hugging Face's Llama. `positions` are as in a QkTransform, and
/// `first_position` is added to them.
Tensor rope(const Tensor& x, const RopeOptions& options, const Tensor& positions = {});

namespace ops {

/// From q [batch, queries, heads * head size], and k and v [batch, keys, kv_heads * head size], as
/// linear layers give them, to the shape of `q`. The width of `k` gives `kv_heads`.
Tensor scaled_dot_product_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                    const AttentionOptions& options,
                                    const AttentionMask& mask = {});

/// Another name for `attention`, for calls that give a mask.
inline constexpr auto& masked_attention = attention;  // NOLINT(readability-identifier-naming)

}  // namespace ops

using namespace ops;

}  // namespace hs
