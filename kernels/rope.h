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

  // Only TransformHeads reads the rest, so other kernels take only angles that are `is_plain`.

  /// If not null, it replaces `frequencies`: one for each pair and then, with a `short_length`, one
  /// for each pair of a sequence that is longer than that.
  const float* table = nullptr;
  int32_t pairs = 0;  // at the start of a head, whose other elements stay as they are
  int32_t short_length = 0;
  float amplitude = 1;
  /// If not null, one for each `row_length` tokens: where their sequence ends.
  const int32_t* last_positions = nullptr;
  int32_t row_length = 1;

  HS_HOST_DEVICE bool is_plain() const { return table == nullptr; }

  /// The part of `table` for this token. Its sequence is long if that reaches `short_length`, which
  /// the position of the token that would be there shows, even among packed sequences.
  HS_HOST_DEVICE const float* table_of(int64_t token) const {
    if (short_length == 0) return table;
    if (last_positions)
      return last_positions[token / row_length] >= short_length ? table + pairs : table;
    const int64_t missing = short_length - static_cast<int64_t>(position(token));
    const int64_t ahead = token % period + (missing > 0 ? missing : 0);
    const bool is_long =
        position(ahead < period ? ahead : period - 1) >= static_cast<float>(short_length);
    return is_long ? table + pairs : table;
  }

  /// It divides in the type of `token`, since 32 bits are several times faster on a GPU.
  template <class Index>
  HS_HOST_DEVICE float position(Index token) const {
    const Index place = token % static_cast<Index>(period);
    return static_cast<float>(first_position + (positions ? positions[place] : place));
  }
};

/// An RMSNorm over each head of the queries and keys, and then RoPE, which rotates elements i and
/// i + `rope.pairs` together.
struct QkTransform {
  Input q_norm;  // [head_size], or absent
  Input k_norm;
  float gain_offset = 0;  // added to both
  float eps = 0;
  RopeAngles rope;  // with a period of 0 for none

  HS_HOST_DEVICE bool normalizes() const { return q_norm.data || k_norm.data; }
  HS_HOST_DEVICE bool rotates() const { return rope.period > 0; }
};

}  // namespace hs::kernels
