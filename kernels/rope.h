#pragma once

#include <cmath>

#include "kernels/qkv.h"

namespace hs::kernels {

/// The angle by which each pair of a head turns from one position to the next.
struct RopeFrequencies {
  float log2_step = 0;  // from one pair's frequency to the next
  // A frequency is multiplied by `slowest`, by 1, or by a blend that rises with the frequency.
  float slowest = 1;
  float blend_slope = 0;
  float blend_offset = 0;

  HS_HOST_DEVICE float operator()(int64_t pair) const {
    const float frequency = std::exp2(log2_step * static_cast<float>(pair));
    const float blend = std::fmin(std::fmax(frequency * blend_slope + blend_offset, 0.0F), 1.0F);
    return frequency * (slowest + (1 - slowest) * blend);
  }
};

/// Rotates elements i and i + head_size / 2 of each query and key by an angle, and copies the
/// values. Rotating the other way is the backward pass.
struct Rope {
  QkvShape shape;  // with no `kv_heads` for queries or keys alone
  Input x;
  Output y;
  const int32_t* positions;  // null to count the tokens
  int64_t period;            // the tokens after which the positions repeat
  int64_t first_position;
  RopeFrequencies frequencies;
  float direction;  // 1 or -1

  HS_HOST_DEVICE float angle(int64_t token, int64_t pair) const {
    const int64_t place = token % period;
    const auto position =
        static_cast<float>(first_position + (positions ? positions[place] : place));
    return direction * position * frequencies(pair);
  }

  HS_HOST_DEVICE bool rotates(int64_t head) const { return head < shape.heads + shape.kv_heads; }
};

int64_t workspace_bytes(const Cpu&, const Rope&);
void run(const Cpu&, const Rope&);
void run(const Cuda&, const Rope&);

}  // namespace hs::kernels
