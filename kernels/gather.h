#pragma once

#include "kernels/reduce.h"

namespace hs::kernels {

/// y[o, j, i] = x[o, indices[o, j, i], i]. An index outside the axis is reported and gives NaN.
struct Gather {
  Input x;
  Axis axis;  // of x
  const int32_t* indices;
  int64_t picks;  // their number along the axis
  Output y;
  /// Where in x each element came from, or -1: the ids for an EmbeddingBackward of width 1.
  int32_t* sources;
  BadIndex* bad_index;

  HS_HOST_DEVICE int64_t size() const { return axis.outer * picks * axis.inner; }

  HS_HOST_DEVICE int32_t source_of(int64_t element) const {
    const int64_t index = indices[element];
    if (index < 0 || index >= axis.length) return -1;
    const int64_t outer = element / (picks * axis.inner);
    return static_cast<int32_t>((outer * axis.length + index) * axis.inner + element % axis.inner);
  }
};

void run(const Cpu&, const Gather&);
void run(const Cuda&, const Gather&);

}  // namespace hs::kernels
