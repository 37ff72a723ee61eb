// The two halves of `cached_attention`, for keys that are other tokens than the queries.
#pragma once

#include "halfstep/attention.h"

namespace hs {

/// `keys_and_values` is [batch, length, 2 * kv_heads * head size].
void append_to_cache(const Tensor& keys_and_values, const AttentionCache& cache);

/// Each query of q [batch, length, heads * head size] attends to all that the cache counts.
Tensor attend_to_cache(const Tensor& q, const AttentionCache& cache, AttentionOptions options);

}  // namespace hs
