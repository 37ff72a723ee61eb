// What the kernels of a norm's backward share. Each block walks down the rows, keeping its part of
// the weight and bias gradients in registers as it goes.
#pragma once

#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/norm_layout.cuh"

namespace hs::kernels::cuda {

inline constexpr int kBackwardPacks = 2;
inline constexpr int kPartScratch = kRowBlockThreads * kBackwardPacks * kPack;

/// Normalizing cancels the gradient's components along the ones vector and along the row itself.
struct Projection {
  __device__ void add(const Pack& weighted, const Pack& normalized) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      along.x += weighted[i];
      along.y += weighted[i] * normalized[i];
    }
  }

  /// Given the whole row's `along`.
  __device__ void finish(float2 sums, const NormShape& shape, RowStatistics statistics) {
    const float share =
        -statistics.inverse_deviation * fast_reciprocal(static_cast<float>(shape.width));
    along = {shape.centered ? sums.x * share : 0, sums.y * share};
  }

  /// `direct` is the gradient as it would be if the statistics were constants.
  __device__ Pack remove_from(const Pack& direct, const Pack& normalized) const {
    return generate([&](int i) { return direct[i] + fmaf(normalized[i], along.y, along.x); });
  }

  float2 along{};
};

template <class Layout>
__device__ void store_gradient(const NormBackward& args, const DropoutMask& mask, int64_t at,
                               int count, Pack value) {
  store<typename Layout::Stream>(args.dx, at, count, value);
  if (!args.dbranch.data) return;
  if (args.dropout.key) value = value * mask_at(mask, Layout::Stream::start(at));
  store<typename Layout::Branch>(args.dbranch, at, count, value);
}

/// Adds up `packs` over the block's rows, into its part of a gradient, through kPartScratch floats
/// of shared memory. The whole block must call it.
template <class Access>
__device__ void write_part(float* parts, int64_t width, const Pack (&packs)[kBackwardPacks],
                           float* scratch) {
  if (!parts) return;
  float* part = parts + blockIdx.x * width;
  const Row row{0, blockDim.y, width};
  __syncthreads();
  for_each_held<Access, kBackwardPacks>(row.width, [&](int p, unsigned column, int count) {
    store<Access>({blockDim.y == 1 ? part : scratch}, row.offset + column, count, packs[p]);
  });
  if (blockDim.y == 1) return;
  __syncthreads();
  const auto columns = static_cast<unsigned>(width);
  const unsigned threads = blockDim.x * blockDim.y;
  for (unsigned column = threadIdx.y * blockDim.x + threadIdx.x; column < columns;
       column += threads) {
    float sum = 0;
    for (unsigned y = 0; y < blockDim.y; ++y) sum += scratch[y * columns + column];
    part[column] = sum;
  }
}

/// Starts Hopper's kernel, if it takes these operands.
bool start_staged_norm_backward(const Cuda& cuda, const NormBackward& args);

}  // namespace hs::kernels::cuda
