// A QkTransform as a pass of its own, for where no matmul's epilogue applies it. Each direction may
// work in place, and then never touches the values. Otherwise it copies them.
#pragma once

#include "kernels/rope.h"

namespace hs::kernels {

/// With a norm, a head has at most this many elements, so that one block holds it in registers.
inline constexpr int64_t kWidestNormalizedHead = 4096;

struct QkTransformForward {
  QkvShape shape;  // with no `kv_heads` for queries or keys alone
  QkTransform transform;
  /// If not null, [batch]: what is added to the positions of each sequence.
  const int32_t* offsets;
  Input x;
  Output y;
  /// If wanted, [tokens, qk_width]: the queries and keys of `x`, which the norm's backward needs.
  Output raw;

  HS_HOST_DEVICE float position(int64_t token) const {
    const int32_t offset = offsets ? offsets[token / shape.length] : 0;
    return transform.rope.position(token) + static_cast<float>(offset);
  }
};

/// The tokens are shared out among `parts` workers, and each leaves its part of the gradients of
/// the norms' weights for GatheredSums to add up.
struct QkTransformBackward {
  QkvShape shape;
  QkTransform transform;
  Input raw;
  Input dy;
  Output dx;
  int64_t parts;
  float* dq_norm_parts;  // [parts, head_size], or null
  float* dk_norm_parts;
};

int64_t workspace_bytes(const Cpu&, const QkTransformForward&);
int64_t workspace_bytes(const Cpu&, const QkTransformBackward&);
void run(const Cpu&, const QkTransformForward&);
void run(const Cpu&, const QkTransformBackward&);
void run(const Cuda&, const QkTransformForward&);
void run(const Cuda&, const QkTransformBackward&);

}  // namespace hs::kernels
