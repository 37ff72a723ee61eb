// Each part's share of a batch's targets, in two steps, between which ranks add their own parts.
#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

struct CountTargets {
  const int32_t* targets;  // [parts, part_size]
  int64_t parts;
  int64_t part_size;
  int32_t ignored_target;
  float* counts;
};

/// Divides the counts by their sum, unless that is 0.
struct CountsToShares {
  float* counts;
  int64_t parts;

  HS_HOST_DEVICE void operator()() const {
    float total = 0;
    for (int64_t part = 0; part < parts; ++part) total += counts[part];
    for (int64_t part = 0; part < parts && total > 0; ++part) counts[part] /= total;
  }
};

void run(const Cpu&, const CountTargets&);
void run(const Cuda&, const CountTargets&);
inline void run(const Cpu& /*cpu*/, const CountsToShares& divide) { divide(); }
void run(const Cuda&, const CountsToShares&);

inline Description describe(const CountTargets&) { return {"loss"}; }
inline Description describe(const CountsToShares&) { return {"loss"}; }

}  // namespace hs::kernels
