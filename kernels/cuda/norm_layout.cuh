// What the two passes of a norm share. A row of up to 8192 elements is held in registers, so each
// tensor crosses the memory bus once. Wider rows are read again from cache.
#pragma once

#include <algorithm>
#include <initializer_list>

#include <bit>

#include "kernels/cuda/rows.cuh"
#include "kernels/norm.h"

namespace hs::kernels::cuda {

inline constexpr int64_t kWidestHeld = 8192;

/// Short rows share a warp, so that each thread has its `packs` however short they are: what a row
/// costs besides its elements would otherwise hold up the half types.
inline dim3 block_for(const NormShape& shape, int packs,
                      unsigned block_threads = kRowBlockThreads) {
  const unsigned wide = row_block(shape.width, packs).x;
  const auto wanted =
      static_cast<unsigned>(std::min<int64_t>(ceil_div(shape.width, kPack * packs), wide));
  const unsigned threads = wanted < kWarp ? std::bit_ceil(wanted) : wide;
  return {threads, std::max(1U, block_threads / threads)};
}

/// Calls `body(p, column, count)` for those of a thread's first `Packs` packs that the row has.
template <class Access, int Packs, class Body>
__device__ void for_each_held(int64_t row_width, const Body& body) {
  const auto width = static_cast<unsigned>(row_width);
#pragma unroll
  for (int p = 0; p < Packs; ++p) {
    const unsigned column = (p * blockDim.x + threadIdx.x) * kPack;
    if (column < width) body(p, column, Access::kWhole ? kPack : valid(column, width));
  }
}

/// How a kernel reaches the residual stream, and what enters and leaves it.
struct AnyLayout {
  using Stream = AnyPacks;
  using Branch = AnyPacks;
  using Standardized = AnyPacks;
  static constexpr bool kMayBeMixed = true;
};

struct WholeHalfPacks : WholePacks {
  static constexpr int kSize = 2;
  __device__ static DType type(DType dtype) { return dtype == DType::bf16 ? dtype : DType::fp16; }
};

template <DType StreamType, DType BranchType>
struct KnownLayout {
  using Stream = WholePacksOf<StreamType>;
  using Branch = WholePacksOf<BranchType>;
  using Standardized = WholeHalfPacks;
  /// Only an fp32 stream with half branches has standardized rows, or y in both types.
  static constexpr bool kMayBeMixed = StreamType != BranchType;
};

struct NormOperands {
  std::initializer_list<Input> stream;
  std::initializer_list<Input> branch;
};

/// Calls `function(layout)` if the operands have the layout of an opt level. Those are compiled by
/// themselves: in half types a kernel that tests types and addresses cannot keep up with memory.
template <class Function>
bool with_known_layout(int64_t width, const NormOperands& operands, const Function& function) {
  using enum DType;
  const auto attempt = [&]<DType S, DType B>(KnownLayout<S, B> layout) {
    const bool suits = are_whole_packs_of(S, width, operands.stream) &&
                       are_whole_packs_of(B, width, operands.branch);
    if (suits) function(layout);
    return suits;
  };
  return attempt(KnownLayout<fp32, fp32>{}) || attempt(KnownLayout<fp32, fp16>{}) ||
         attempt(KnownLayout<fp32, bf16>{}) || attempt(KnownLayout<fp16, fp16>{}) ||
         attempt(KnownLayout<bf16, bf16>{});
}

/// x - mean, and zero past `count`.
__device__ inline Pack center(const Pack& x, float mean, int count) {
  return generate([&](int i) { return i < count ? x[i] - mean : 0; });
}

__device__ inline Pack standardize(const Pack& x, RowStatistics statistics, int count) {
  return center(x, statistics.mean, count) * statistics.inverse_deviation;
}

}  // namespace hs::kernels::cuda
