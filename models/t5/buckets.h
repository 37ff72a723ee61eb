#pragma once

#include <algorithm>
#include <cmath>

#include "halfstep/t5.h"

namespace hs {

/// The row of T5's position bias for a key that is `offset` tokens after its query. Half of the
/// buckets hold one distance each, and the others ever more of them. The encoder looks both ways,
/// and so has half as many for each.
inline int32_t position_bucket(int64_t offset, bool is_decoder, const T5Config& config) {
  const int64_t buckets = config.position_buckets / (is_decoder ? 1 : 2);
  const int64_t first = !is_decoder && offset > 0 ? buckets : 0;
  const int64_t distance = is_decoder ? std::max<int64_t>(-offset, 0) : std::abs(offset);
  const int64_t exact = buckets / 2;
  if (distance < exact) return static_cast<int32_t>(first + distance);
  // In fp32, as the models were trained, since some distances lie on the border of two buckets.
  const auto log_of = [&](int64_t x) {
    return std::log(static_cast<float>(x) / static_cast<float>(exact));
  };
  const auto further = static_cast<int64_t>(log_of(distance) / log_of(config.max_distance) *
                                            static_cast<float>(buckets - exact));
  return static_cast<int32_t>(first + std::min(exact + further, buckets - 1));
}

}  // namespace hs
