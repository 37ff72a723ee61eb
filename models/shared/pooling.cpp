#include "models/shared/pooling.h"

#include <cmath>

#include "halfstep/ops.h"

namespace hs {
namespace {

Tensor weighted_sum(const PooledTokens& x, const Tensor& weights) {
  return sum(mul(x.states, reshape(weights, {x.states.dim(0), -1, 1})), 1);
}

/// At least 1, so that a row of no tokens gives zeros.
Tensor total_weight(const Tensor& weights) { return maximum(reshape(sum(weights, 1), {-1, 1}), 1); }

Tensor weighted_mean(const PooledTokens& x, const Tensor& weights) {
  return hs::div(weighted_sum(x, weights), total_weight(weights));
}

}  // namespace

PooledTokens::PooledTokens(const Tensor& hidden, const Tensor& lengths, int64_t skipped)
    : states(cast(hidden, DType::fp32)),
      places(cast(arange(states.context(), states.dim(1)), DType::fp32)),
      last(lengths ? add_scalar(reshape(cast(lengths, DType::fp32), {-1, 1}), -1)
                   : Tensor::full(states.context(), {states.dim(0), 1},
                                  static_cast<float>(states.dim(1) - 1))),
      first(minimum(last, skipped)),
      mask(mul(ge(places, first), le(places, last))) {}

Tensor first_pooling(const PooledTokens& x) { return weighted_sum(x, eq(x.places, x.first)); }

Tensor last_pooling(const PooledTokens& x) { return weighted_sum(x, eq(x.places, x.last)); }

Tensor max_pooling(const PooledTokens& x) {
  const int64_t rows = x.states.dim(0);
  const Tensor seen = where(reshape(x.mask, {rows, -1, 1}), x.states, -INFINITY);
  return reshape(gather(x.states, 1, reshape(argmax(seen, 1), {rows, 1, -1})), {rows, -1});
}

Tensor mean_pooling(const PooledTokens& x) { return weighted_mean(x, x.mask); }

Tensor root_pooling(const PooledTokens& x) {
  return mul(weighted_sum(x, x.mask), rsqrt(total_weight(x.mask)));
}

Tensor weighted_pooling(const PooledTokens& x) {
  return weighted_mean(x, mul(x.mask, add_scalar(x.places, 1)));
}

}  // namespace hs
