// The parts that apply an MLP's activation, or its derivative, and store the result in a half type.
#pragma once

#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/gate.cuh"
#include "kernels/hopper/epilogue.cuh"

namespace hs::kernels::hopper {

using cuda::kPack;
using cuda::Pack;

inline constexpr int kPacks = EpiloguePacks::kPacks;

/// What the dropout and the scale multiply a thread's `i`-th pack of hidden values by.
__device__ inline Pack mask_of(const HiddenActivation& activation, const TilePacks& place, int i) {
  const DropoutMask mask{activation.dropout_key, activation.dropout};
  return cuda::mask_at(mask, cuda::WholePacks::start(place.index(i))) * activation.scale;
}

/// The sums are rounded to the half type first, as they would be between two ops.
template <DType Type, class F>
struct Activate {
  __device__ static void apply(const Accumulator& sums, const ActivatedLinear& args,
                               const OutputTile& tile) {
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const EpiloguePacks products{narrow<Type>(sums, across), tile.scratch};
      const TilePacks place{tile, across};
      args.activation.is_masked() ? activate<true>(products, args, place)
                                  : activate<false>(products, args, place);
    }
  }

  /// Wholly unrolled, this would be more code than the instruction cache holds.
  template <bool IsMasked>
  __device__ static void activate(const EpiloguePacks& products, const ActivatedLinear& args,
                                  const TilePacks& place) {
#pragma unroll 2
    for (int i = 0; i < kPacks; ++i) {
      Pack values = widen<Type>(products[i]);
      Pack derivatives;
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        const cuda::Tangent tangent = F::at(values[j]);
        values[j] = tangent.value;
        derivatives[j] = tangent.derivative;
      }
      if constexpr (IsMasked) {
        const Pack mask = mask_of(args.activation, place, i);
        values = values * mask;
        derivatives = derivatives * mask;
      }
      place.store(args.product.c.data, i, narrow<Type>(values));
      if (args.saved[0]) place.store(args.saved[0], i, narrow<Type>(derivatives));
    }
  }
};

/// It rounds as multiplying in fp32 does, in a seventh of the instructions.
template <DType Type>
__device__ uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  // NOLINTNEXTLINE(bugprone-branch-clone): it does not read the instructions
  if constexpr (Type == DType::bf16) {
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  } else {
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  }
  return product;
}

template <DType Type>
class ActivateBackward {
 public:
  __device__ ActivateBackward(const ActivatedLinear& args, const OutputTile& tile) {
    fetch(args, tile, 0);
    prefetch_tile(args.saved[0], tile);
  }

  __device__ void apply(const Accumulator& sums, const ActivatedLinear& args,
                        const OutputTile& tile) {
    fetch(args, tile, 1);
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const EpiloguePacks products{narrow<Type>(sums, across), tile.scratch};
      const TilePacks place{tile, across};
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        const uint4 a = products[i];
        const uint4 b = derivatives_[across][i];
        place.store(args.product.c.data, i,
                    {multiply_pairs<Type>(a.x, b.x), multiply_pairs<Type>(a.y, b.y),
                     multiply_pairs<Type>(a.z, b.z), multiply_pairs<Type>(a.w, b.w)});
      }
    }
  }

 private:
  __device__ void fetch(const ActivatedLinear& args, const OutputTile& tile, int across) {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      derivatives_[across][i] = TilePacks{tile, across}.fetch(args.saved[0], i);
    }
  }

  uint4 derivatives_[2][kPacks];
};

/// A tile is 64 gates and their 64 values, so a thread holds both of a pair.
template <DType Type, bool IsMasked, bool IsExactGelu = false>
struct Gate {
  __device__ static void apply(Accumulator& sums, const ActivatedLinear& args,
                               const OutputTile& tile) {
    constexpr int kValues = kTile / 2;
    // A gate of exactly 0 would leave no trace of its value in the result. This is added to them
    // all: it is far too small to matter, and is no number that a product of halves could cancel.
    constexpr float kAwayFromZero = 1.2345678e-12F;
    const TilePacks place{tile, 0};
    if constexpr (Type == DType::fp16) {
      place.store(args.saved[1], narrow<Type>(sums, 1), tile.scratch);
    } else {
#pragma unroll
      for (int i = 0; i < kValues; ++i) sums[i] += kAwayFromZero;
    }
    place.store(args.saved[0], narrow<Type>(sums, 0), tile.scratch);
    cuda::with_gate<IsExactGelu>(args.activation.gate, [&](auto f) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) sums[kValues + i] *= sums[i] * cuda::sigmoid_at(f, sums[i]);
    });
    if constexpr (IsMasked) {
      const EpiloguePacks results{narrow<Type>(sums, 1), tile.scratch};
#pragma unroll 2
      for (int i = 0; i < kPacks; ++i) {
        const Pack masked = widen<Type>(results[i]) * mask_of(args.activation, place, i);
        place.store(args.product.c.data, i, narrow<Type>(masked));
      }
    } else {
      place.store(args.product.c.data, narrow<Type>(sums, 1), tile.scratch);
    }
  }
};

template <DType Type, bool IsMasked, bool IsExactGelu = false>
class GateBackward {
 public:
  __device__ GateBackward(const ActivatedLinear& args, const OutputTile& tile) {
    prefetch_tile(args.saved[0], tile);
    prefetch_tile(args.saved[1], tile);
  }

  __device__ void apply(const Accumulator& sums, const ActivatedLinear& args,
                        const OutputTile& tile) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) fetch(args, tile, i);
    cuda::with_gate<IsExactGelu>(args.activation.gate,
                                 [&](auto f) { apply_with(f, sums, args, tile); });
  }

 private:
  /// The packs that load while one is worked on. A mask needs the registers of one.
  static constexpr int kAhead = IsMasked ? 1 : 2;

  template <class F>
  __device__ void apply_with(F f, const Accumulator& sums, const ActivatedLinear& args,
                             const OutputTile& tile) {
    const int width = tile.columns_of_result();
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const EpiloguePacks products{narrow<Type>(sums, across), tile.scratch};
      const TilePacks both{tile, across, width, 2 * width};
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        const int pack = across * kPacks + i;
        const Pack dy = widen<Type>(products[i]);
        Pack dgate = widen<Type>(gates_[pack % kAhead]);
        Pack dvalue = widen<Type>(others_[pack % kAhead]);
#pragma unroll
        for (int j = 0; j < kPack; ++j) differentiate(f, dy[j], dgate[j], dvalue[j]);
        if constexpr (IsMasked) {
          const Pack mask = mask_of(args.activation, {tile, across}, i);
          dvalue = dvalue * mask;
          if constexpr (Type == DType::fp16) dgate = dgate * mask;  // bf16's result has the mask
        }
        auto* c = static_cast<uint16_t*>(args.product.c.data);
        both.store(c, i, narrow<Type>(dgate));
        both.store(c + width, i, narrow<Type>(dvalue));
        if (pack + kAhead < 2 * kPacks) fetch(args, tile, pack + kAhead);
      }
    }
  }

  __device__ void fetch(const ActivatedLinear& args, const OutputTile& tile, int pack) {
    const TilePacks place{tile, pack / kPacks};
    gates_[pack % kAhead] = place.fetch(args.saved[0], pack % kPacks);
    others_[pack % kAhead] = place.fetch(args.saved[1], pack % kPacks);
  }

  /// Replaces what forward saved with the gradients of the gate and the value.
  template <class F>
  __device__ static void differentiate(F f, float dy, float& gate, float& other) {
    const float x = gate;
    const float sigmoid = cuda::sigmoid_at(f, x);
    const float dother = dy * other;
    // In this order, a factor of 0 comes before any that could overflow.
    const float unsaturated = dother - dother * sigmoid;
    if constexpr (Type == DType::fp16) {
      gate = dother * sigmoid + cuda::times_steepness(f, unsaturated * sigmoid * x, x);
    } else {  // value * f'(x) is the result times f'(x) / f(x)
      gate = dother * cuda::fast_reciprocal(x) + cuda::times_steepness(f, unsaturated, x);
    }
    other = dy * sigmoid * x;
  }

  uint4 gates_[kAhead];
  uint4 others_[kAhead];
};

}  // namespace hs::kernels::hopper
