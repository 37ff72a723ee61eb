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
inline dim3 block_for(const NormShape& shape, int packs) {
  const auto threads =
      static_cast<unsigned>(std::min<int64_t>(ceil_div(shape.width, kPack * packs), kWarp));
  if (threads > kWarp / 2) return row_block(shape.width, packs);
  return {std::bit_ceil(threads), kRowBlockThreads / std::bit_ceil(threads)};
}

/// Calls `body(p, column, count)` for those of a thread's first `Packs` packs that the row has.
template <class Layout, int Packs, class Body>
__device__ void for_each_held(const Row& row, const Body& body) {
  const auto width = static_cast<unsigned>(row.width);
#pragma unroll
  for (int p = 0; p < Packs; ++p) {
    const unsigned column = (p * blockDim.x + threadIdx.x) * kPack;
    if (column < width) body(p, column, Layout::Stream::kWhole ? kPack : valid(column, width));
  }
}

/// How a kernel reaches the residual stream, what enters and leaves it, and the weight and bias.
struct AnyLayout {
  static constexpr bool kHalves = false;
  using Stream = AnyPacks;
  using Branch = AnyPacks;
  using Affine = AnyPacks;
};

template <DType StreamType, DType BranchType, DType AffineType = DType::fp32>
struct KnownLayout {
  static constexpr bool kHalves = BranchType != DType::fp32;
  using Stream = WholePacksOf<StreamType>;
  using Branch = WholePacksOf<BranchType>;
  using Affine = WholePacksOf<AffineType>;
};

struct NormOperands {
  std::initializer_list<Input> stream;
  std::initializer_list<Input> branch;
  std::initializer_list<Input> affine;
};

/// What `kernel_for(layout)` gives for these operands. The layouts of the opt levels are compiled
/// by themselves: in half types a kernel that tests types and addresses cannot keep up with memory.
template <class KernelFor>
auto choose_layout(int64_t width, const NormOperands& operands, const KernelFor& kernel_for) {
  using enum DType;
  const auto suit = [&](std::initializer_list<Input> all, DType dtype) {
    return std::ranges::all_of(all, [&](Input x) {
      return !x.data || (x.dtype == dtype && has_whole_packs(x.data, width));
    });
  };
  auto kernel = kernel_for(AnyLayout{});
  const auto consider = [&]<DType S, DType B, DType A>(KnownLayout<S, B, A> layout) {
    if (suit(operands.stream, S) && suit(operands.branch, B) && suit(operands.affine, A))
      kernel = kernel_for(layout);
  };
  consider(KnownLayout<fp32, fp32>{});
  consider(KnownLayout<fp32, fp16>{});
  consider(KnownLayout<fp32, bf16>{});
  consider(KnownLayout<fp16, fp16>{});
  consider(KnownLayout<bf16, bf16>{});
  consider(KnownLayout<fp16, fp16, fp16>{});
  consider(KnownLayout<bf16, bf16, bf16>{});
  return kernel;
}

/// x - mean, and zero past `count`.
__device__ inline Pack center(const Pack& x, float mean, int count) {
  return generate([&](int i) { return i < count ? x[i] - mean : 0; });
}

}  // namespace hs::kernels::cuda
