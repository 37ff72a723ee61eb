// One fp32 vector [rows, dim] from the hidden states of each row's tokens.
#pragma once

#include "halfstep/tensor.h"

namespace hs {

/// The hidden states [rows, length, dim], and which of them are pooled.
struct PooledTokens {
  /// Without `lengths`, no row is padded. A row's first `skipped` tokens are left out, but never
  /// its last.
  PooledTokens(const Tensor& hidden, const Tensor& lengths, int64_t skipped = 0);

  Tensor states;
  Tensor places;  // [length]
  Tensor last;    // [rows, 1], as is `first`
  Tensor first;
  Tensor mask;  // [rows, length]
};

using Pooling = Tensor (*)(const PooledTokens&);

Tensor first_pooling(const PooledTokens& x);
Tensor last_pooling(const PooledTokens& x);
Tensor max_pooling(const PooledTokens& x);
Tensor mean_pooling(const PooledTokens& x);
/// The sum over the square root of the count.
Tensor root_pooling(const PooledTokens& x);
/// The mean in which a token weighs as much as its place, from 1.
Tensor weighted_pooling(const PooledTokens& x);

}  // namespace hs
