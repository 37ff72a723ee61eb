#pragma once

#include <cuda_runtime_api.h>

namespace hs::kernels::cuda {

/// Fails if this build has no code that the current GPU can run.
cudaError_t probe_kernels();

}  // namespace hs::kernels::cuda
