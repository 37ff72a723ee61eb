// Checks of tensors against their numbers of heads.
#pragma once

#include "kernels/qkv.h"
#include "src/ops/op.h"

namespace hs {

inline void require_groups(const Op& op, int64_t heads, int64_t kv_heads) {
  require(heads > 0, op.name, "heads is ", heads, ", but must be positive");
  require(kv_heads > 0 && heads % kv_heads == 0, op.name, "kv_heads is ", kv_heads,
          ", which does not divide heads (", heads, ")");
}

/// Of queries or keys alone.
inline int64_t head_size_of(const Op& op, const char* name, const Tensor& x, int64_t heads) {
  require_groups(op, heads, heads);
  require(x.rank() == 3 && x.dim(2) > 0 && x.dim(2) % heads == 0, op.name, name, " has shape ",
          x.shape(), ", but must be [batch, length, heads * head size], with heads = ", heads);
  return x.dim(2) / heads;
}

/// Of a packed tensor. A `kv_heads` of 0 means `heads`.
inline kernels::QkvShape qkv_shape(const Op& op, const Shape& qkv, int64_t heads,
                                   int64_t kv_heads) {
  if (kv_heads == 0) kv_heads = heads;
  require_groups(op, heads, kv_heads);
  const int64_t all = heads + 2 * kv_heads;
  require(qkv.size() == 3 && qkv[2] > 0 && qkv[2] % all == 0, op.name, "qkv has shape ", qkv,
          ", but must be [batch, length, (heads + 2 * kv_heads) * head size], with ",
          "heads = ", heads, " and kv_heads = ", kv_heads);
  return {qkv[0], qkv[1], heads, kv_heads, qkv[2] / all};
}

}  // namespace hs
