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

/// Each token's place in its sequence, and how fast each pair turns with it.
struct RopeAngles {
  const int32_t* positions = nullptr;  // null to count the tokens
  int64_t period = 0;                  // the tokens after which the positions repeat
  int64_t first_position = 0;
  RopeFrequencies frequencies;

  /// It divides in the type of `token`, since 32 bits are several times faster on a GPU.
  template <class Index>
  HS_HOST_DEVICE float position(Index token) const {
    const Index place = token % static_cast<Index>(period);
    return static_cast<float>(first_position + (positions ? positions[place] : place));
  }
};

/// Rotates elements i and i + head_size / 2 of each query and key by an angle, and copies the
/// values. Rotating the other way is the backward pass. `y` may be `x`.
struct Rope {
  QkvShape shape;  // with no `kv_heads` for queries or keys alone
  Input x;
  Output y;
  RopeAngles angles;
  float direction;  // 1 or -1

  HS_HOST_DEVICE float angle(int64_t token, int64_t pair) const {
    return direction * angles.position(token) * angles.frequencies(pair);
  }

  HS_HOST_DEVICE bool rotates(int64_t head) const { return head < shape.heads + shape.kv_heads; }
};

int64_t workspace_bytes(const Cpu&, const Rope&);
void run(const Cpu&, const Rope&);
void run(const Cuda&, const Rope&);

}  // namespace hs::kernels
