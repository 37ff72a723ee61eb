// Forward multiplies 64 gates and their 64 values as one piece, so a thread holds both of a pair.
#include "kernels/cuda/gate.cuh"
#include "kernels/fused_matmul.h"
#include "kernels/hopper/ping_pong.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

/// A gate of 0 would leave no trace of its value in the result, so none is nearer to 0 than this.
constexpr float kSmallestGate = 0x1p-40F;
/// Where f(gate) is under this, its slope is as good as 0 too, and the value does not matter.
constexpr float kSmallestDivisor = 0x1p-100F;

template <DType Type>
struct Forward : EpilogueOf<GatedLinear, Sum::along> {
  __device__ Forward(const Args& given, const Pieces& pieces, Corner at)
      : EpilogueOf{given, pieces, at},
        biases{given.product.bias.data, 2 * pieces.n, at.column, pieces.n} {}

  __device__ void finish(PieceSums& sums, int down, Tile& scratch) const {
    constexpr int kValues = kTile / 2;
    biases.add_to<Type>(sums);
    const TilePacks packs{result, tile(down, 0)};
    if constexpr (Type == DType::fp16) {
      packs.store(args.value.data, narrow<Type>(sums, 1), scratch);
    } else {
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        if (fabsf(sums[i]) < kSmallestGate) sums[i] = kSmallestGate;
      }
    }
    const Halves gates = narrow<Type>(sums, 0);
    packs.store(args.gate.data, gates, scratch);
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      sums[kValues + i] *= gate_at(args.f, unpack({{gates.pairs[i / 2]}}, Type)[i % 2]).value;
    }
    packs.store(args.product.c.data, narrow<Type>(sums, 1), scratch);
  }

  Biases biases;
};

template <DType Type>
struct Backward : EpilogueOf<GatedLinearBackward, Sum::down> {
  static constexpr int kPacks = EpiloguePacks::kPacks;

  __device__ Backward(const Args& given, const Pieces& pieces, Corner at)
      : EpilogueOf{given, pieces, at} {
    prefetch_piece(args.gate.data, result, corner);
    prefetch_piece(args.value_or_result.data, result, corner);
  }

  __device__ void finish(const PieceSums& sums, int down, Tile& scratch) {
    if (down == 0) {
#pragma unroll
      for (int i = 0; i < kPacks; ++i) fetch_pack({result, tile(0, 0)}, i);
    }
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const EpiloguePacks products{narrow<Type>(sums, across), scratch};
      const TilePacks both{result, tile(down, across), 2};
      const TilePacks next{result, tile(down + across, 1 - across)};
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        Pack dgate = widen<Type>(gates[i]);
        Pack dvalue = widen<Type>(others[i]);
        if (down + across < 2) fetch_pack(next, i);
        differentiate(widen<Type>(products[i]), dgate, dvalue);
        const Output c{args.product.c.data};
        store<WholePacksOf<Type>>(c, both.index(i), both.count(i), dgate);
        store<WholePacksOf<Type>>(c, both.index(i) + result.n, both.count(i), dvalue);
      }
    }
  }

  __device__ void fetch_pack(const TilePacks& packs, int i) {
    gates[i] = packs.fetch(args.gate.data, i);
    others[i] = packs.fetch(args.value_or_result.data, i);
  }

  /// Replaces what forward kept with the gradients of the gate and the value.
  __device__ void differentiate(const Pack& dy, Pack& gate, Pack& other) const {
#pragma unroll
    for (int j = 0; j < kPack; ++j) {
      const Tangent f = gate_at(args.f, gate[j]);
      float value = other[j];
      if (Type == DType::bf16)
        value *= fabsf(f.value) < kSmallestDivisor ? 0 : fast_reciprocal(f.value);
      gate[j] = dy[j] * value * f.slope;
      other[j] = dy[j] * f.value;
    }
  }

  // Those of the next tile, which load while this one is worked on.
  uint4 gates[kPacks];
  uint4 others[kPacks];
};

}  // namespace

bool can_run(const Cuda& cuda, const GatedLinear& args) {
  return is_plain_linear(cuda, args.product) && args.product.shape.n % (2 * kPack) == 0;
}

bool can_run(const Cuda& cuda, const GatedLinearBackward& args) {
  return overwrites_halves(cuda, args.product) && !args.product.shape.transpose_b;
}

void run(const Cuda& cuda, const GatedLinear& args) {
  MatmulShape halved = args.product.shape;
  halved.n /= 2;
  PingPongProduct product{args.product};
  product.pieces = {halved, product.pieces.size.row, kTile};
  product.factors.tile_step = product.pieces.n;
  start_ping_pong(cuda, "gated linear", ping_pong_for<Forward>(args.product.a.dtype), product,
                  args);
}

void run(const Cuda& cuda, const GatedLinearBackward& args) {
  start_ping_pong(cuda, "gated linear backward", ping_pong_for<Backward>(args.product.a.dtype),
                  PingPongProduct{args.product}, args);
}

}  // namespace hs::kernels
