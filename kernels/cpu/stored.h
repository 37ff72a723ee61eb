#pragma once

#include "kernels/encoding.h"

namespace hs::kernels::cpu {

// With blocks, `offset` is at the start of one.

/// The elements in fp32: where they are if they are stored so, else decoded into `scratch`.
float* decode(Stored from, int64_t offset, int64_t count, float* scratch);

/// `values` may be what `decode` returned. Does nothing if `to` is absent.
void encode(Stored to, int64_t offset, int64_t count, const float* values, Dither dither = {});

}  // namespace hs::kernels::cpu
