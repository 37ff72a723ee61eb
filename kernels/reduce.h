#pragma once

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

/// y[o, l, i] = scale * x[o, i]
struct Broadcast {
  Input x;
  Output y;
  Axis axis;
  float scale = 1;
};

void run(const Cpu&, const Sum&);
void run(const Cpu&, const Broadcast&);
int64_t workspace_bytes(const Cuda&, const Sum&);
void run(const Cuda&, const Sum&);
void run(const Cuda&, const Broadcast&);

inline Description describe(const Sum&) { return {"reduction"}; }

}  // namespace hs::kernels
