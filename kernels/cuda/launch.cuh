// From Hopper on, a kernel may start while the one before it still runs, which hides most of what a
// launch costs. So every kernel calls `await_earlier_kernels` before it touches global memory.
#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/check.h"
#include "kernels/kernel.h"

namespace hs::kernels::cuda {

__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

inline constexpr int kCacheLine = 128;

/// Brings a line to the L2 cache. That is safe before the wait, even if an earlier kernel writes
/// it.
__device__ inline void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

struct Grid {
  dim3 blocks;
  dim3 threads;
  int shared_bytes = 0;
  /// Consecutive blocks that can read each other's shared memory; 0 where none do.
  unsigned cluster = 0;
};

/// The limit belongs to the function, and so to every thread that launches it. It is therefore only
/// ever raised, and straight to the most that the device allows.
template <class Kernel>
void allow_shared_memory(const Cuda& cuda, const char* name, Kernel kernel, int bytes) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), name);
  if (attributes.maxDynamicSharedSizeBytes >= bytes) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             cuda.shared_bytes - static_cast<int>(attributes.sharedSizeBytes)),
        name);
}

template <class... Parameters, class... Arguments>
void start(const Cuda& cuda, const char* name, void (*kernel)(Parameters...), const Grid& grid,
           const Arguments&... arguments) {
  if (grid.shared_bytes > 0) allow_shared_memory(cuda, name, kernel, grid.shared_bytes);
  cudaLaunchAttribute attributes[2]{};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = cuda.dependent_launch ? 1 : 0;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {grid.cluster, 1, 1};
  const cudaLaunchConfig_t config{.gridDim = grid.blocks,
                                  .blockDim = grid.threads,
                                  .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
                                  .stream = cuda.stream,
                                  .attrs = attributes,
                                  .numAttrs = grid.cluster > 0 ? 2U : 1U};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

}  // namespace hs::kernels::cuda
