#pragma once

#include <cmath>

#include "kernels/qkv.h"

namespace hs::kernels {

/// Rotates elements i and i + head_size / 2 of each query and key by an angle, and copies the
/// values. Rotating the other way is the backward pass.
struct Rope {
  QkvShape shape;  // with no `kv_heads` for queries or keys alone
  Input x;
  Output y;
  const int32_t* positions;  // null to count the tokens
  int64_t period;            // the tokens after which the positions repeat
  int64_t first_position;
  float log2_step;  // from one pair's frequency to the next
  float direction;  // 1 or -1

  HS_HOST_DEVICE float angle(int64_t token, int64_t pair) const {
    const int64_t place = token % period;
    const auto position =
        static_cast<float>(first_position + (positions ? positions[place] : place));
    return direction * position * std::exp2(log2_step * static_cast<float>(pair));
  }

  HS_HOST_DEVICE bool rotates(int64_t head) const { return head < shape.heads + shape.kv_heads; }
};

int64_t workspace_bytes(const Cpu&, const Rope&);
void run(const Cpu&, const Rope&);
void run(const Cuda&, const Rope&);

}  // namespace hs::kernels
