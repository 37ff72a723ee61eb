// Forward multiplies 64 gates and their 64 values as one piece, so a thread holds both of a pair.
#include "kernels/cuda/gate.cuh"
#include "kernels/fused_matmul.h"
#include "kernels/hopper/ping_pong.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

/// A gate of exactly 0 would leave no trace of its value in the result. This is added to them all:
/// it is far too small to matter, and is no number that a product of halves could cancel.
constexpr float kAwayFromZero = 1.2345678e-12F;

template <DType Type>
struct Forward : EpilogueOf<GatedLinear, Sum::along> {
  __device__ Forward(const Args& given, const Pieces& pieces, Corner at)
      : EpilogueOf{given, pieces, at},
        biases{given.product.bias.data, 2 * pieces.n, at.column, pieces.n} {}

  __device__ void finish(PieceSums& sums, Tile& scratch) const {
    constexpr int kValues = kTile / 2;
    biases.add_to<Type>(sums);
    const TilePacks place = packs(0);
    if constexpr (Type == DType::fp16) {
      place.store(args.value.data, narrow<Type>(sums, 1), scratch);
    } else {
#pragma unroll
      for (int i = 0; i < kValues; ++i) sums[i] += kAwayFromZero;
    }
    place.store(args.gate.data, narrow<Type>(sums, 0), scratch);
    with_gate(args.f, [&](auto f) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) sums[kValues + i] *= sums[i] * sigmoid_at(f, sums[i]);
    });
    place.store(args.product.c.data, narrow<Type>(sums, 1), scratch);
  }

  Biases biases;
};

template <DType Type>
struct Backward : EpilogueOf<GatedLinearBackward, Sum::down> {
  static constexpr int kPacks = EpiloguePacks::kPacks;
  /// The packs that load while one is worked on.
  static constexpr int kAhead = 2;

  __device__ Backward(const Args& given, const Pieces& pieces, Corner at)
      : EpilogueOf{given, pieces, at} {
    prefetch_place(args.gate.data, result, corner);
    prefetch_place(args.value_or_result.data, result, corner);
  }

  __device__ void finish(const PieceSums& sums, Tile& scratch) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) fetch_pack(i);
    with_gate(args.f, [&](auto f) { finish_with(f, sums, scratch); });
  }

  template <class F>
  __device__ void finish_with(F f, const PieceSums& sums, Tile& scratch) {
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const EpiloguePacks products{narrow<Type>(sums, across), scratch};
      const TilePacks both = packs(across, 2);
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        const int pack = across * kPacks + i;
        const Pack dy = widen<Type>(products[i]);
        Pack dgate = widen<Type>(gates[pack % kAhead]);
        Pack dvalue = widen<Type>(others[pack % kAhead]);
#pragma unroll
        for (int j = 0; j < kPack; ++j) differentiate(f, dy[j], dgate[j], dvalue[j]);
        auto* c = static_cast<uint16_t*>(args.product.c.data);
        both.store(c, i, narrow<Type>(dgate));
        both.store(c + result.n, i, narrow<Type>(dvalue));
        if (pack + kAhead < 2 * kPacks) fetch_pack(pack + kAhead);
      }
    }
  }

  __device__ void fetch_pack(int pack) {
    const TilePacks place = packs(pack / kPacks);
    gates[pack % kAhead] = place.fetch(args.gate.data, pack % kPacks);
    others[pack % kAhead] = place.fetch(args.value_or_result.data, pack % kPacks);
  }

  /// Replaces what forward kept with the gradients of the gate and the value.
  template <class F>
  __device__ static void differentiate(F f, float dy, float& gate, float& other) {
    const float x = gate;
    const float sigmoid = sigmoid_at(f, x);
    const float dother = dy * other;
    // In this order, a factor of 0 comes before any that could overflow.
    const float unsaturated = dother - dother * sigmoid;
    if constexpr (Type == DType::fp16) {
      gate = dother * sigmoid + times_steepness(f, unsaturated * sigmoid * x, x);
    } else {  // value * f'(x) is the result times f'(x) / f(x)
      gate = dother * fast_reciprocal(x) + times_steepness(f, unsaturated, x);
    }
    other = dy * sigmoid * x;
  }

  uint4 gates[kAhead];
  uint4 others[kAhead];
};

}  // namespace

bool can_run(const Cuda& cuda, const GatedLinear& args) {
  return is_plain_linear(cuda, args.product) && args.product.shape.n % (2 * kPack) == 0;
}

bool can_run(const Cuda& cuda, const GatedLinearBackward& args) {
  return overwrites_halves(cuda, args.product) && !args.product.shape.transpose_b;
}

void run(const Cuda& cuda, const GatedLinear& args) {
  PingPongProduct product{args.product};
  product.pair_halves();
  start_ping_pong(cuda, "gated linear", ping_pong_for<Forward>(args.product.a.dtype), product,
                  args);
}

void run(const Cuda& cuda, const GatedLinearBackward& args) {
  start_ping_pong(cuda, "gated linear backward", ping_pong_for<Backward>(args.product.a.dtype),
                  PingPongProduct{args.product}, args);
}

}  // namespace hs::kernels
