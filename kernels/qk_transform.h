// A QkTransform as a pass of its own, for where no matmul's epilogue applies it. Each direction may
// work in place, and then never touches the values. Otherwise it copies them.
#pragma once

#include "kernels/rope.h"

namespace hs::kernels {

/// With a norm, a head has at most this many elements, so that one block holds it in registers.
inline constexpr int64_t kWidestNormalizedHead = 4096;

struct TransformHeads {
  QkvShape shape;  // with no `kv_heads` for queries or keys alone
  QkTransform transform;
  /// If not null, [batch]: what is added to the positions of each sequence.
  const int32_t* offsets;
  Input x;
  Output y;
  /// [tokens, qk_width]: the queries and keys before their norm. Forward writes it, if it is
  /// wanted.
  Output raw;
  /// Backward takes gradients for `x` and `y`.
  bool is_backward;
  /// The tokens are shared out among this many workers. In backward, each leaves its part of the
  /// gradients of the norms' weights for GatheredSums to add up.
  int64_t parts;
  float* dq_norm_parts = nullptr;  // [parts, head_size], or null
  float* dk_norm_parts = nullptr;

  /// Negative in backward, which undoes the rotation.
  HS_HOST_DEVICE float position(int64_t token) const {
    const int32_t offset = offsets ? offsets[token / shape.length] : 0;
    return (transform.rope.position(token) + static_cast<float>(offset)) *
           (is_backward ? -1.0F : 1.0F);
  }
};

int64_t workspace_bytes(const Cpu&, const TransformHeads&);
void run(const Cpu&, const TransformHeads&);
void run(const Cuda&, const TransformHeads&);

}  // namespace hs::kernels
