// Kernels that reduce along rows. A block is blockDim.y rows of blockDim.x threads, which is a
// multiple of the warp size or divides it; a thread takes every blockDim.x-th pack of its row.
#pragma once

#include <algorithm>
#include <cfloat>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/nonlinearities.cuh"
#include "kernels/cuda/pack.cuh"

namespace hs::kernels::cuda {

inline constexpr int kMaxRowThreads = 512;
inline constexpr int kRowBlockThreads = 256;  // where rows are short enough to share a block

inline constexpr int kPacksInFlight = 4;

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
  const dim3 block = row_block(width, kPacksInFlight);
  start(cuda, name, kernel, {row_grid(rows, block), block}, args);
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

  /// Calls `body(column, count, pack)` for each of this thread's packs of `x`, loading ahead.
  template <class Access, class Body>
  __device__ void stream(Input x, const Body& body) const {
    for (int64_t first = 0; column(first) < width; first += kPacksInFlight) {
      RawPack raw[kPacksInFlight];
#pragma unroll
      for (int i = 0; i < kPacksInFlight; ++i) {
        const int64_t at = column(first + i);
        raw[i] = fetch<Access>(x, offset + at, Access::valid(at, width));
      }
#pragma unroll
      for (int i = 0; i < kPacksInFlight; ++i) {
        const int64_t at = column(first + i);
        if (at < width) body(at, Access::valid(at, width), raw[i]);
      }
    }
  }

  int64_t index;
  int64_t offset;
  int64_t width;
};

/// With the threads of a row.
__device__ inline void prefetch_all(Input from, int64_t size) {
  const int64_t bytes = from.data ? size * (from.dtype == DType::fp32 ? 4 : 2) : 0;
  for (int64_t at = threadIdx.x * kCacheLine; at < bytes; at += blockDim.x * kCacheLine) {
    prefetch_line(static_cast<const char*>(from.data) + at);
  }
}

__device__ inline float exchange(float value, int lanes) {
  return __shfl_xor_sync(0xFFFFFFFF, value, lanes);
}

__device__ inline float2 exchange(float2 value, int lanes) {
  return {exchange(value.x, lanes), exchange(value.y, lanes)};
}

__device__ inline Pack exchange(const Pack& pack, int lanes) {
  return generate([&](int i) { return exchange(pack[i], lanes); });
}

struct Add {
  template <class T>
  __device__ T operator()(const T& a, const T& b) const {
    return a + b;
  }
  __device__ float2 operator()(float2 a, float2 b) const { return {a.x + b.x, a.y + b.y}; }
};

template <class T, class Combine>
__device__ T full_warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int lanes = kWarp / 2; lanes > 0; lanes /= 2) value = combine(value, exchange(value, lanes));
  return value;
}

/// Combines one value from each of a row's threads in this warp.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
  if (blockDim.x >= kWarp) return full_warp_reduce(value, combine);
#pragma unroll 1
  for (auto lanes = static_cast<int>(blockDim.x / 2); lanes > 0; lanes /= 2) {
    value = combine(value, exchange(value, lanes));
  }
  return value;
}

/// Combines one value from each thread of a row, in a fixed order. The whole block must call it.
template <class T, class Combine>
__device__ T row_reduce(T value, Combine combine) {
  value = warp_reduce(value, combine);
  if (blockDim.x <= kWarp) return value;

  __shared__ T partials[kWarp];
  const unsigned warps = blockDim.x / kWarp;
  T* of_row = partials + threadIdx.y * warps;
  __syncthreads();  // the last reduction has been read
  if (threadIdx.x % kWarp == 0) of_row[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_row[0];
#pragma unroll 1
  for (unsigned warp = 1; warp < warps; ++warp) value = combine(value, of_row[warp]);
  return value;
}

template <class T>
__device__ T row_sum(const T& value) {
  return row_reduce(value, Add{});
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

/// Softmax's two reductions, in one read of a row.
class RunningExponentials {
 public:
  /// Takes in the first `count` of `values`.
  __device__ void add(Pack values, int count) {
    if (count < kPack) values = generate([&](int i) { return i < count ? values[i] : -INFINITY; });
    const float before = maximum_;
#pragma unroll
    for (int i = 0; i < kPack; ++i) maximum_ = fmaxf(maximum_, values[i]);
    sum_ = sum_ * exp_of(before - maximum_) +
           total(generate([&](int i) { return exp_of(values[i] - maximum_); }));
  }

  /// The whole block must call it.
  __device__ Exponentials of_row() const {
    const float overall = row_max(maximum_);
    return {overall, row_sum(sum_ * exp_of(maximum_ - overall))};
  }

 private:
  __device__ static float exp_of(float x) { return fast_exp2(x * kLog2E); }

  float maximum_ = -FLT_MAX;  // finite, so that a run of -inf gives 0 and not NaN
  float sum_ = 0;
};

}  // namespace hs::kernels::cuda
