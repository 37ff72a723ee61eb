// The slopes go from a thread's registers in forward to the same thread's in backward, so they are
// stored in that order, and each thread has a scale of its own.
#include "kernels/cuda/gate.cuh"
#include "kernels/hopper/fp8_epilogue.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;
using enum Fp8Format;

namespace {

constexpr int kValues = Fragment<kTile>::kSize;
constexpr int kExponentShift = 23;

/// For 64 x 64 hidden values, their slopes by the product, or by either the gate or the value.
struct SlopeTile {
  uint4 values[2][kWarpgroup];
  uint8_t exponents[kWarpgroup];
};

struct Problem {
  Fp8Result result;
  HiddenActivation activation;
  const void* bias;
  SlopeTile* slopes;
};

template <Fp8Format Format, int Parts>
struct Epilogue : EpilogueOf<Problem, Sum::along> {
  __device__ Epilogue(const Args& given, const Pieces& pieces, Corner at)
      : EpilogueOf{given, pieces, at}, writer{given.result} {}

  /// Null outside the result, and if no slopes are wanted.
  __device__ SlopeTile* slope_tile(int across, int part) const {
    const int column = corner.column + across * kTile;
    if (!args.slopes || corner.row >= result.m || column >= result.n) return nullptr;
    const int64_t tiles_across = (result.n + kTile - 1) / kTile;
    return args.slopes + (corner.row / kTile * tiles_across + column / kTile) * Parts + part;
  }

  /// Of the left or the right half of `slopes`.
  __device__ void keep(SlopeTile* to, const PieceSums& slopes, int half) const {
    if (!to || writer.is_sampling()) return;
    float largest = 0;
#pragma unroll
    for (int i = 0; i < kValues; ++i) largest = fmaxf(largest, fabsf(slopes[half * kValues + i]));
    const float scale = scale_for(largest, e4m3);
    const float multiplier = fast_reciprocal(scale);
    const unsigned thread = fresh_thread_index();
    const auto word = [&](int index) {
      const int i = half * kValues + 4 * index;
      return round_four<e4m3>(slopes[i] * multiplier, slopes[i + 1] * multiplier,
                              slopes[i + 2] * multiplier, slopes[i + 3] * multiplier);
    };
    store_pack(&to->values[0][thread], {word(0), word(1), word(2), word(3)});
    store_pack(&to->values[1][thread], {word(4), word(5), word(6), word(7)});
    to->exponents[thread] = __float_as_uint(scale) >> kExponentShift;
  }

  Fp8Writer<Format> writer;
};

template <class F>
struct Activated : Epilogue<e4m3, 1> {
  __device__ Activated(const Args& given, const Pieces& pieces, Corner at)
      : Epilogue{given, pieces, at}, biases{given.bias, pieces.n, at.column} {}

  __device__ void finish(PieceSums& sums, Tile& scratch) {
    biases.add_to<DType::bf16>(sums);
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      writer.round(scratch, across, 1, [&](int i) {
        const Tangent tangent = F::at(sums[across * kValues + i]);
        sums[across * kValues + i] = tangent.slope;
        return tangent.value;
      });
      keep(slope_tile(across, 0), sums, across);
    }
    writer.write(scratch, corner, result.n);
    writer.report(corner);
  }

  Biases biases;
};

/// A piece is 64 gates and their 64 values.
struct Gated : Epilogue<e4m3, 2> {
  __device__ Gated(const Args& given, const Pieces& pieces, Corner at)
      : Epilogue{given, pieces, at}, biases{given.bias, 2 * pieces.n, at.column, pieces.n} {}

  __device__ void finish(PieceSums& sums, Tile& scratch) {
    biases.add_to<DType::bf16>(sums);
    with_gate(args.activation.gate, [&](auto f) {
      writer.round(scratch, 0, 1, [&](int i) {
        const Tangent gate = gate_at(f, sums[i]);
        const float value = sums[kValues + i];
        sums[i] = gate.slope * value;
        sums[kValues + i] = gate.value;
        return gate.value * value;
      });
    });
#pragma unroll
    for (int part = 0; part < 2; ++part) keep(slope_tile(0, part), sums, part);
    writer.write<kTile>(scratch, corner, result.n);
    writer.report(corner);
  }

  Biases biases;
};

/// A thread's share of a SlopeTile.
struct Slopes {
  __device__ void fetch(const SlopeTile* from) {
    const unsigned thread = fresh_thread_index();
    values[0] = from ? from->values[0][thread] : uint4{};
    values[1] = from ? from->values[1][thread] : uint4{};
    exponent = from ? from->exponents[thread] : 0;
  }

  __device__ float scale() const { return __uint_as_float(exponent << kExponentShift); }

  __device__ float operator[](int i) const {
    const uint4 pack = values[i / kFp8Pack];
    const uint32_t words[]{pack.x, pack.y, pack.z, pack.w};
    const float2 pair = widen_pair(words[i / 4 % 4], i / 2 % 2);
    return i % 2 == 0 ? pair.x : pair.y;
  }

  uint4 values[2];
  uint32_t exponent;
};

template <int Parts>
struct Backward : Epilogue<e5m2, Parts> {
  using Base = Epilogue<e5m2, Parts>;
  using Base::corner, Base::result, Base::slope_tile, Base::writer;

  __device__ Backward(const Problem& given, const Pieces& pieces, Corner at)
      : Base{given, pieces, at} {
    constexpr unsigned kLine = 128;
    constexpr unsigned kLines = sizeof(SlopeTile) / kLine;
    const unsigned thread = fresh_thread_index();
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const auto* tiles = reinterpret_cast<const std::byte*>(slope_tile(across, 0));
      if (!tiles || thread >= Parts * kLines) continue;
      asm volatile("prefetch.global.L2 [%0];" ::"l"(tiles + thread * kLine));
    }
    left.fetch(slope_tile(0, 0));
  }

  __device__ void finish(const PieceSums& sums, Tile& scratch, float scale) {
#pragma unroll 1
    for (int part = 0; part < Parts; ++part) {
      Slopes slopes[2]{left, {}};
      slopes[1].fetch(slope_tile(1, part));
#pragma unroll
      for (int across = 0; across < 2; ++across) {
        writer.round(scratch, across, scale * slopes[across].scale(),
                     [&](int i) { return sums[across * kValues + i] * slopes[across][i]; });
      }
      writer.write(scratch, {corner.row, part * result.n + corner.column}, (part + 1) * result.n);
      left.fetch(part + 1 < Parts ? slope_tile(0, part + 1) : nullptr);
    }
    writer.report(corner);
  }

  /// Of the next part's left 64 columns. They load while other work is done.
  Slopes left;
};

auto forward_kernel(const HiddenActivation& activation) {
  if (activation.is_gated) return ping_pong<e4m3, Gated>;
  if (activation.f == Nonlinearity::relu) return ping_pong<e4m3, Activated<Relu>>;
  if (activation.f == Nonlinearity::gelu) return ping_pong<e4m3, Activated<Gelu>>;
  return ping_pong<e4m3, Activated<GeluTanh>>;
}

}  // namespace

int64_t slope_bytes(const Cuda& /*cuda*/, const Fp8ActivatedLinear& args) {
  return ceil_div(args.hidden.rows, kTile) * ceil_div(args.hidden.columns, kTile) *
         args.activation.parts() * int64_t{sizeof(SlopeTile)};
}

int64_t workspace_bytes(const Cuda& /*cuda*/, const Fp8ActivatedLinear& /*args*/) {
  return sizeof(Survey);
}

int64_t workspace_bytes(const Cuda& /*cuda*/, const Fp8ActivatedLinearBackward& /*args*/) {
  return sizeof(Survey);
}

void run(const Cuda& cuda, const Fp8ActivatedLinear& args) {
  PingPongProduct product{args.product.args, args.product};
  if (args.activation.is_gated) product.pair_halves();
  start_with_fp8_result(cuda, "fp8 activated linear", forward_kernel(args.activation), product,
                        Problem{{args.hidden},
                                args.activation,
                                args.product.args.bias.data,
                                reinterpret_cast<SlopeTile*>(args.slopes)});
}

void run(const Cuda& cuda, const Fp8ActivatedLinearBackward& args) {
  start_with_fp8_result(
      cuda, "fp8 activated linear backward",
      args.activation.is_gated ? ping_pong<e5m2, Backward<2>> : ping_pong<e5m2, Backward<1>>,
      PingPongProduct{args.product.args, args.product},
      Problem{{args.gradient},
              args.activation,
              nullptr,
              reinterpret_cast<SlopeTile*>(const_cast<std::byte*>(args.slopes))});
}

}  // namespace hs::kernels
