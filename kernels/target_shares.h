#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

/// Each part's share of the targets that are not ignored; all 0 if there are none.
struct TargetShares {
  const int32_t* targets;  // [parts, part_size]
  int64_t parts;
  int64_t part_size;
  int32_t ignored_target;
  float* shares;

  /// Once `shares` holds the counts.
  HS_HOST_DEVICE void normalize() const {
    float total = 0;
    for (int64_t part = 0; part < parts; ++part) total += shares[part];
    for (int64_t part = 0; part < parts && total > 0; ++part) shares[part] /= total;
  }
};

void run(const Cpu&, const TargetShares&);
void run(const Cuda&, const TargetShares&);

inline Description describe(const TargetShares&) { return {"loss"}; }

}  // namespace hs::kernels
