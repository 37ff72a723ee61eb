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

  __device__ void finish(PieceSums& sums, int down, Tile& scratch) const {
    biases.add_to<Type>(sums);
    const DropoutMask mask{args.dropout_key, args.dropout};
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const EpiloguePacks products{narrow<Type>(sums, across), scratch};
      const TilePacks packs{result, tile(down, across)};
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
        if (args.dropout_key) {
          const Pack kept = mask_at(mask, WholePacks::start(packs.index(i)));
          values = values * kept;
          slopes = slopes * kept;
        }
        store<WholePacksOf<Type>>({args.product.c.data}, packs.index(i), packs.count(i), values);
        store<WholePacksOf<Type>>({args.slope.data}, packs.index(i), packs.count(i), slopes);
      }
    }
  }

  Biases biases;
};

template <DType Type>
struct Backward : EpilogueOf<ActivatedLinearBackward, Sum::down> {
  __device__ Backward(const Args& given, const Pieces& pieces, Corner at)
      : EpilogueOf{given, pieces, at} {
    prefetch_piece(args.slope.data, result, corner);
  }

  __device__ void finish(const PieceSums& sums, int down, Tile& scratch) const {
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const TilePacks packs{result, tile(down, across)};
      uint4 slopes[EpiloguePacks::kPacks];
#pragma unroll
      for (int i = 0; i < EpiloguePacks::kPacks; ++i) slopes[i] = packs.fetch(args.slope.data, i);
      const EpiloguePacks products{narrow<Type>(sums, across), scratch};
#pragma unroll
      for (int i = 0; i < EpiloguePacks::kPacks; ++i) {
        store<WholePacksOf<Type>>({args.product.c.data}, packs.index(i), packs.count(i),
                                  widen<Type>(products[i]) * widen<Type>(slopes[i]));
      }
    }
  }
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
