// What the two passes of a norm share. A row of up to 8192 elements is held in registers, so each
// tensor crosses the memory bus once. Wider rows are read again from cache.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "kernels/cuda/rows.cuh"
#include "kernels/norm.h"

namespace hs::kernels::cuda {

inline constexpr int64_t kWidestHeld = int64_t{2} * kPack * kMaxRowThreads;

inline int64_t packs_per_thread(int64_t width) { return width > knob("PACKW", 512) ? 2 : 1; }

inline dim3 block_for(const NormShape& shape) {
  return row_block(shape.width, packs_per_thread(shape.width));
}

/// How a kernel reaches the residual stream, what enters and leaves it, and the weight and bias.
struct AnyLayout {
  using Stream = AnyPacks;
  using Branch = AnyPacks;
  using Affine = AnyPacks;
};

template <DType StreamType, DType BranchType>
struct KnownLayout {
  using Stream = WholePacksOf<StreamType>;
  using Branch = WholePacksOf<BranchType>;
  using Affine = WholePacks;
};

struct NormOperands {
  std::initializer_list<Input> stream;
  std::initializer_list<Input> branch;
  std::initializer_list<Input> affine;
};

/// The `Kernels<Layout>::held` for these operands. The layouts that the opt levels give are
/// compiled by themselves: in half types a kernel that tests types and addresses cannot keep up
/// with memory.
template <template <class> class Kernels>
auto held_kernel(int64_t width, const NormOperands& operands) {
  using enum DType;
  const auto suit = [&](std::initializer_list<Input> all, std::optional<DType> dtype) {
    return std::ranges::all_of(all, [&](Input x) {
      return !x.data || (has_whole_packs(x.data, width) && x.dtype == dtype.value_or(x.dtype));
    });
  };
  auto kernel = Kernels<AnyLayout>::held(width);
  const auto consider = [&]<DType S, DType B>(KnownLayout<S, B>) {
    if (suit(operands.stream, S) && suit(operands.branch, B) && suit(operands.affine, {})) {
      kernel = Kernels<KnownLayout<S, B>>::held(width);
    }
  };
  consider(KnownLayout<fp32, fp32>{});
  consider(KnownLayout<fp32, fp16>{});
  consider(KnownLayout<fp32, bf16>{});
  consider(KnownLayout<fp16, fp16>{});
  consider(KnownLayout<bf16, bf16>{});
  return kernel;
}

/// x - mean, and zero past `count`.
__device__ inline Pack center(const Pack& x, float mean, int count) {
  return generate([&](int i) { return i < count ? x[i] - mean : 0; });
}

}  // namespace hs::kernels::cuda
