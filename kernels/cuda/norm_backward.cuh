// What the kernels of a norm's backward share. Each block walks down the rows, keeping its part of
// the weight and bias gradients in registers as it goes.
#pragma once

#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/norm_layout.cuh"

namespace hs::kernels::cuda {

inline constexpr int kBackwardPacks = 2;
inline constexpr int kPartScratch = 2 * kRowBlockThreads * kBackwardPacks * kPack;

/// So little work takes as long as one thread's instructions do, so each thread gets one pack.
inline bool is_small(const NormShape& shape) {
  constexpr int64_t kMostElements = 2'200'000;
  return shape.width <= kPack * kRowBlockThreads && shape.rows * shape.width <= kMostElements;
}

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

/// A thread's columns of the parameters' gradients, summed over its rows so far.
template <int Packs>
struct ParameterSums {
  __device__ void add(int p, const Pack& dy, const Pack& normalized) {
    weight[p] = weight[p] + dy * normalized;
    bias[p] = bias[p] + dy;
  }

  /// Adds up the block's rows into its parts, through kPartScratch floats of shared memory. The
  /// whole block must call it.
  template <class Access>
  __device__ void write(const NormBackward& args, float* scratch) const {
    const auto width = static_cast<unsigned>(args.shape.width);
    const int64_t part = int64_t{blockIdx.x} * width;
    const bool is_one_row = blockDim.y == 1;
    float* bias_scratch = scratch + kPartScratch / 2;
    __syncthreads();
    for_each_held<Access, Packs>(width, [&](int p, unsigned column, int count) {
      const int64_t at = (is_one_row ? part : threadIdx.y * width) + column;
      store<Access>({is_one_row ? args.dweight_parts : scratch}, at, count, weight[p]);
      store<Access>({is_one_row ? args.dbias_parts : bias_scratch}, at, count, bias[p]);
    });
    if (is_one_row) return;
    __syncthreads();

    for (unsigned i = threadIdx.y * blockDim.x + threadIdx.x; i < 2 * width;
         i += blockDim.x * blockDim.y) {
      const bool is_bias = i >= width;
      const unsigned column = is_bias ? i - width : i;
      float* parts = is_bias ? args.dbias_parts : args.dweight_parts;
      if (!parts) continue;
      const float* rows = (is_bias ? bias_scratch : scratch) + column;
      float sum = 0;
#pragma unroll 4
      for (unsigned y = 0; y < blockDim.y; ++y) sum += rows[y * width];
      parts[part + column] = sum;
    }
  }

  Pack weight[Packs]{};
  Pack bias[Packs]{};
};

/// How a kernel reaches the rows that the forward pass kept.
template <class Layout>
using KeptAccess =
    std::conditional_t<Layout::kMayBeMixed, typename Layout::Standardized, typename Layout::Stream>;

/// The standardized rows, from what the forward pass kept.
template <class Layout>
__device__ Pack standardized_from(const NormBackward& args, const Pack& kept, const Pack& gains,
                                  RowStatistics statistics, int count) {
  if (!Layout::kMayBeMixed || args.kept == KeptRows::sum)
    return standardize(kept, statistics, count);
  if (args.kept == KeptRows::standardized) return kept;
  return generate([&](int i) { return kept[i] * fast_reciprocal(invertible(gains[i])); });
}

template <class Access>
__device__ Pack load_gains(const NormBackward& args, int64_t column, int count) {
  return args.weight.data ? load<Access>(args.weight, column, count) + args.gain_offset
                          : generate([](int) { return 1.0F; });
}

/// The gradient that comes in the stream's type, if any.
HS_HOST_DEVICE inline Input stream_gradient(const NormBackward& args) {
  return args.dsum.data ? args.dsum : args.dwide_y;
}

/// Calls `function(layout)` and returns true if the operands have the layout of an opt level.
template <class Function>
bool with_backward_layout(const NormBackward& args, const Function& function) {
  const int64_t width = args.shape.width;
  if (!has_whole_packs(args.weight.data, width)) return false;
  const bool is_mixed = args.kept != KeptRows::sum;
  const Input sum{args.rows.data, is_mixed ? DType::fp32 : args.rows.dtype};
  const NormOperands operands{.stream = {sum, stream_gradient(args), as_input(args.dx)},
                              .branch = {args.dy, as_input(args.dbranch)}};
  bool suits = false;
  with_known_layout(width, operands, [&]<class Layout>(Layout layout) {
    suits = Layout::kMayBeMixed == is_mixed && (Layout::kMayBeMixed || !args.dwide_y.data);
    if (suits) function(layout);
  });
  return suits;
}

}  // namespace hs::kernels::cuda
