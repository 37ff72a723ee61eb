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
      Fragment<kTile> values;
      Fragment<kTile> slopes;
#pragma unroll
      for (int i = 0; i < values.kSize; ++i) {
        const Tangent tangent = F::at(sums[across * values.kSize + i]);
        values[i] = tangent.value;
        slopes[i] = tangent.slope;
      }
      if (args.dropout_key) drop(across, values, slopes);
      packs(across).store(args.product.c.data, narrow<Type>(values), scratch);
      packs(across).store(args.slope.data, narrow<Type>(slopes), scratch);
    }
  }

  __device__ void drop(int across, Fragment<kTile>& values, Fragment<kTile>& slopes) const {
    const DropoutMask mask{args.dropout_key, args.dropout};
#pragma unroll
    for (int i = 0; i < values.kSize; ++i) {
      const int64_t row = corner.row + values.row(values.side(i));
      const int pair = corner.column + across * kTile + values.column(i - i % 2);
      const float kept = mask.factor(mask.draw(row * result.n + pair), i % 2);
      values[i] *= kept;
      slopes[i] *= kept;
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
#pragma unroll
    for (int across = 0; across < 2; ++across) {
#pragma unroll
      for (int i = 0; i < EpiloguePacks::kPacks; ++i)
        slopes[across][i] = packs(across).fetch(args.slope.data, i);
    }
  }

  __device__ void finish(const PieceSums& sums, Tile& scratch) const {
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
