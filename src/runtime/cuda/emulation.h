#pragma once

#include <cuda_runtime_api.h>

namespace hs {

inline int architecture_of(const cudaDeviceProp& gpu) { return gpu.major * 10 + gpu.minor; }

/// If HALFSTEP_EMULATE_ARCH names an older architecture than the GPU's, this gives `gpu` that one's
/// compute capability and shared memory, says so in its name, and returns true. Every choice of a
/// precision or a kernel follows from those. It throws an InputError for any other value.
bool emulate_older_architecture(cudaDeviceProp& gpu);

}  // namespace hs
