#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/nonlinearities.cuh"
#include "kernels/fused_matmul.h"
#include "kernels/hopper/ping_pong.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

template <DType Type, class F>
struct Forward : EpilogueOf<ActivatedLinear, Sum::along> {
  __device__ Forward(const Args& given, const Pieces& pieces, Corner at)
      : EpilogueOf{given, pieces, at}, biases{given.product.bias.data, pieces.n, at.column} {}

  __device__ void finish(PieceSums& sums, Tile& scratch) const {
    biases.add_to<Type>(sums);
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const EpiloguePacks products{narrow<Type>(sums, across), scratch};
      const TilePacks place = packs(across);
      args.dropout_key ? activate<true>(products, place) : activate<false>(products, place);
    }
  }

  /// Wholly unrolled, this would be more code than the instruction cache holds.
  template <bool Drops>
  __device__ void activate(const EpiloguePacks& products, const TilePacks& place) const {
    const DropoutMask mask{Drops ? args.dropout_key : nullptr, args.dropout};
#pragma unroll 2
    for (int i = 0; i < EpiloguePacks::kPacks; ++i) {
      Pack values = widen<Type>(products[i]);
      Pack slopes;
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        const Tangent tangent = F::at(values[j]);
        values[j] = tangent.value;
        slopes[j] = tangent.slope;
      }
      if constexpr (Drops) {
        const Pack kept = mask_at(mask, WholePacks::start(place.index(i)));
        values = values * kept;
        slopes = slopes * kept;
      }
      place.store(args.product.c.data, i, narrow<Type>(values));
      if (args.slope.data) place.store(args.slope.data, i, narrow<Type>(slopes));
    }
  }

  Biases biases;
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
struct Backward : EpilogueOf<ActivatedLinearBackward, Sum::down> {
  __device__ Backward(const Args& given, const Pieces& pieces, Corner at)
      : EpilogueOf{given, pieces, at} {
    fetch_slopes(0);
    prefetch_place(args.slope.data, result, corner);
  }

  __device__ void finish(const PieceSums& sums, Tile& scratch) {
    fetch_slopes(1);
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const EpiloguePacks products{narrow<Type>(sums, across), scratch};
#pragma unroll
      for (int i = 0; i < EpiloguePacks::kPacks; ++i) {
        const uint4 a = products[i];
        const uint4 b = slopes[across][i];
        packs(across).store(args.product.c.data, i,
                            {multiply_pairs<Type>(a.x, b.x), multiply_pairs<Type>(a.y, b.y),
                             multiply_pairs<Type>(a.z, b.z), multiply_pairs<Type>(a.w, b.w)});
      }
    }
  }

  __device__ void fetch_slopes(int across) {
#pragma unroll
    for (int i = 0; i < EpiloguePacks::kPacks; ++i)
      slopes[across][i] = packs(across).fetch(args.slope.data, i);
  }

  uint4 slopes[2][EpiloguePacks::kPacks];
};

template <DType Type>
auto forward_kernel(Nonlinearity f) {
  if (f == Nonlinearity::relu) return ping_pong<Type, Forward<Type, Relu>>;
  if (f == Nonlinearity::gelu) return ping_pong<Type, Forward<Type, Gelu>>;
  return ping_pong<Type, Forward<Type, GeluTanh>>;
}

}  // namespace

bool can_run(const Cuda& cuda, const ActivatedLinear& args) {
  return is_plain_linear(cuda, args.product);
}

bool can_run(const Cuda& cuda, const ActivatedLinearBackward& args) {
  return overwrites_halves(cuda, args.product) && !args.product.shape.transpose_b;
}

void run(const Cuda& cuda, const ActivatedLinear& args) {
  using enum DType;
  start_ping_pong(
      cuda, "activated linear",
      args.product.a.dtype == bf16 ? forward_kernel<bf16>(args.f) : forward_kernel<fp16>(args.f),
      PingPongProduct{args.product}, args);
}

void run(const Cuda& cuda, const ActivatedLinearBackward& args) {
  start_ping_pong(cuda, "activated linear backward", ping_pong_for<Backward>(args.product.a.dtype),
                  PingPongProduct{args.product}, args);
}

}  // namespace hs::kernels
