#pragma once

#include <vector>

#include "kernels/kernel.h"

namespace hs::kernels {

/// A tensor seen as [outer, length, inner] around the axis of interest.
struct Axis {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

/// y[o, i] = scale * sum over l of x[o, l, i], in a fixed order.
struct Sum {
  Input x;
  Output y;
  Axis axis;
  float scale = 1;
};

/// y[i] = the sum of parts[p, i], in a fixed order, for a few hundred parts.
struct PartSum {
  const float* parts;
  int64_t count;
  int64_t width;
  Output y;
};

/// Several in one launch. No two have the same `y`.
struct GatheredSums {
  static constexpr size_t kMost = 64;

  std::vector<PartSum> sums;
};

void run(const Cpu&, const Sum&);
void run(const Cpu&, const GatheredSums&);
int64_t workspace_bytes(const Cuda&, const Sum&);
void run(const Cuda&, const Sum&);
void run(const Cuda&, const GatheredSums&);

inline Description describe(const Sum&) { return {"reduction"}; }
inline Description describe(const GatheredSums&) { return {"reduction"}; }

}  // namespace hs::kernels
