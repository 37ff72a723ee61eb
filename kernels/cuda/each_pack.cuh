#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace hs::kernels::cuda {

inline constexpr int kElementwiseThreads = 256;

template <class Body>
__global__ void __launch_bounds__(kElementwiseThreads) each_pack(int64_t size, Body body) {
  await_earlier_kernels();
  const int64_t index = (int64_t{blockIdx.x} * kElementwiseThreads + threadIdx.x) * kPack;
  if (index < size) body(index, valid(index, size));
}

/// Calls `body(index, count)` on the device for packs that cover `size` elements.
template <class Body>
void for_each_pack(const Cuda& cuda, const char* name, int64_t size, Body body) {
  if (size == 0) return;
  const auto blocks = static_cast<unsigned>(ceil_div(size, int64_t{kElementwiseThreads} * kPack));
  start(cuda, name, each_pack<Body>, {blocks, kElementwiseThreads}, size, body);
}

template <class Body>
__global__ void once(Body body) {
  await_earlier_kernels();
  body();
}

/// Runs the bookkeeping of a step where its numbers are, so that the host never waits for them.
template <class Body>
void on_one_thread(const Cuda& cuda, const char* name, Body body) {
  start(cuda, name, once<Body>, {1, 1}, body);
}

}  // namespace hs::kernels::cuda
