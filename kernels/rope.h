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

/// An RMSNorm over each head of the queries and keys, and then RoPE, which rotates elements i and
/// i + head_size / 2 together.
struct QkTransform {
  Input q_norm;  // [head_size], or absent
  Input k_norm;
  float eps = 0;
  RopeAngles rope;  // with a period of 0 for none

  HS_HOST_DEVICE bool normalizes() const { return q_norm.data || k_norm.data; }
  HS_HOST_DEVICE bool rotates() const { return rope.period > 0; }
};

}  // namespace hs::kernels
