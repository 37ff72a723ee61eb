#pragma once

#include "kernels/kernel.h"

namespace hs::kernels::cuda {

/// Reports an index outside [0, size) with a single store.
__device__ inline void report(BadIndex* to, int32_t index, int64_t size) {
  *reinterpret_cast<int2*>(to) = {index, static_cast<int32_t>(size - 1)};
}

}  // namespace hs::kernels::cuda
