#pragma once

#include <cmath>

#include "kernels/qkv.h"

namespace hs::kernels {

/// Turns elements i and i + head_size / 2 of each query and key by an angle, and copies the values.
/// Turning the other way is the backward pass.
struct Rope {
  QkvShape shape;
  Input x;
  Output y;
  int64_t first_position;
  float log2_step;  // from one pair's frequency to the next
  float direction;  // 1 or -1

  HS_HOST_DEVICE float angle(int64_t token, int64_t pair) const {
    const auto position = static_cast<float>(first_position + token % shape.length);
    return direction * position * std::exp2(log2_step * static_cast<float>(pair));
  }

  HS_HOST_DEVICE bool turns(int64_t head) const { return head < shape.heads + shape.kv_heads; }
};

int64_t workspace_bytes(const Cpu&, const Rope&);
void run(const Cpu&, const Rope&);
void run(const Cuda&, const Rope&);

}  // namespace hs::kernels
