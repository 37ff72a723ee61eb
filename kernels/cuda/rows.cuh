// Kernels that reduce along rows. A block is blockDim.y rows of blockDim.x threads, a multiple of
// the warp size; a thread takes every blockDim.x-th pack of its row.
#pragma once

#include <algorithm>
#include <cfloat>

#include "kernels/cuda/check.h"
#include "kernels/cuda/pack.cuh"

namespace hs::kernels::cuda {

inline constexpr int kMaxRowThreads = 512;
inline constexpr int kRowBlockThreads = 256;  // where rows are short enough to share a block

inline dim3 row_block(int64_t width, int64_t packs_per_thread) {
  const int64_t wanted = round_up(ceil_div(width, kPack * packs_per_thread), kWarp);
  const auto threads = static_cast<unsigned>(std::clamp<int64_t>(wanted, kWarp, kMaxRowThreads));
  return {threads, std::max(1U, kRowBlockThreads / threads)};
}

inline unsigned row_grid(int64_t rows, dim3 block) {
  return static_cast<unsigned>(ceil_div(rows, block.y));
}

/// Launches a kernel that streams each row from memory, about four packs to a thread.
template <class Args>
void for_each_row(const Cuda& cuda, const char* name, void (*kernel)(Args), const Args& args,
                  int64_t rows, int64_t width) {
  if (rows == 0) return;
  const dim3 block = row_block(width, 4);
  kernel<<<row_grid(rows, block), block, 0, cuda.stream>>>(args);
  check_launch(name);
}

/// A thread's view of its row. Past the last row it is empty, but still joins in reductions.
struct Row {
  __device__ Row(int64_t group, int64_t rows, int64_t row_width)
      : index(group * blockDim.y + threadIdx.y),
        offset(index * row_width),
        width(index < rows ? row_width : 0) {}

  __device__ bool exists() const { return width > 0; }
  __device__ bool leads() const { return exists() && threadIdx.x == 0; }

  /// The first column of this thread's `pack`-th pack.
  __device__ static int64_t column(int64_t pack) {
    return (pack * blockDim.x + threadIdx.x) * kPack;
  }

  /// Calls `body(column, count)` for each of this thread's packs.
  template <class Body>
  __device__ void for_each_pack(const Body& body) const {
    for (int64_t at = column(0); at < width; at += int64_t{blockDim.x} * kPack) {
      body(at, valid(at, width));
    }
  }

  int64_t index;
  int64_t offset;
  int64_t width;
};

__device__ inline float exchange(float value, int lanes) {
  return __shfl_xor_sync(0xFFFFFFFF, value, lanes);
}

__device__ inline float2 exchange(float2 value, int lanes) {
  return {exchange(value.x, lanes), exchange(value.y, lanes)};
}

/// Combines one value from each thread of a row, in a fixed order. The whole block must call it.
template <class T, class Combine>
__device__ T row_reduce(T value, Combine combine) {
#pragma unroll
  for (int lanes = kWarp / 2; lanes > 0; lanes /= 2) value = combine(value, exchange(value, lanes));
  if (blockDim.x == kWarp) return value;

  __shared__ T partials[kWarp];
  const unsigned warps = blockDim.x / kWarp;
  T* of_row = partials + threadIdx.y * warps;
  __syncthreads();  // the last reduction has been read
  if (threadIdx.x % kWarp == 0) of_row[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_row[0];
  for (unsigned warp = 1; warp < warps; ++warp) value = combine(value, of_row[warp]);
  return value;
}

__device__ inline float row_sum(float value) {
  return row_reduce(value, [](float a, float b) { return a + b; });
}

__device__ inline float2 row_sum(float2 value) {
  return row_reduce(value, [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; });
}

__device__ inline float row_max(float value) {
  return row_reduce(value, [](float a, float b) { return fmaxf(a, b); });
}

/// Adds up the packs of threads that share threadIdx.x, for the one whose threadIdx.y is 0. The
/// whole block must call it.
__device__ inline Pack column_sum(Pack pack) {
  __shared__ float shared[kPack][kRowBlockThreads];
  if (blockDim.y == 1) return pack;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kPack; ++i) shared[i][threadIdx.y * blockDim.x + threadIdx.x] = pack[i];
  __syncthreads();
  for (unsigned y = 1; threadIdx.y == 0 && y < blockDim.y; ++y) {
    pack = pack + generate([&](int i) { return shared[i][y * blockDim.x + threadIdx.x]; });
  }
  return pack;
}

struct Exponentials {
  float maximum;
  float sum;  // of exp(x - maximum)
};

/// Softmax's two reductions in one read of the row.
__device__ inline Exponentials row_exponentials(Input x, const Row& row) {
  float maximum = -FLT_MAX;  // finite, so that a run of -inf gives 0 and not NaN
  float sum = 0;
  row.for_each_pack([&](int64_t column, int count) {
    const Pack loaded = load(x, row.offset + column, count);
    const Pack values = generate([&](int i) { return i < count ? loaded[i] : -INFINITY; });
    const float before = maximum;
#pragma unroll
    for (int i = 0; i < kPack; ++i) maximum = fmaxf(maximum, values[i]);
    sum = sum * __expf(before - maximum) +
          total(generate([&](int i) { return __expf(values[i] - maximum); }));
  });
  const float overall = row_max(maximum);
  return {overall, row_sum(sum * __expf(maximum - overall))};
}

}  // namespace hs::kernels::cuda
