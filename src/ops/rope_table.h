#pragma once

#include <vector>

#include "halfstep/attention.h"

namespace hs {

/// How many pairs of a head rotate.
inline int64_t rope_pairs(const RopeOptions& options, int64_t head_size) {
  return (options.width > 0 ? options.width : head_size) / 2;
}

/// Throws InputError for options that do not suit such a head.
void require_rope(const RopeOptions& options, int64_t head_size);

/// The angle by which each pair turns from one position to the next. With LongRoPE, those of a long
/// sequence follow.
std::vector<float> rope_table(const RopeOptions& options, int64_t head_size);

}  // namespace hs
