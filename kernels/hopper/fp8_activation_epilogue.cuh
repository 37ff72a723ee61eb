// The parts that apply an MLP's activation, or its derivative, and round the result to FP8.
//
// The derivatives go from a thread's registers in forward to the same thread's in backward, so they
// are stored in that order, and each thread has a scale of its own.
#pragma once

#include "kernels/cuda/gate.cuh"
#include "kernels/hopper/epilogue.cuh"
#include "kernels/hopper/fp8_writer.cuh"

namespace hs::kernels::hopper {

inline constexpr int kThreadValues = Fragment<kTile>::kSize;
inline constexpr int kExponentShift = 23;

/// For 64 x 64 hidden values, their derivatives by the product, or by the gate or the value.
struct DerivativeTile {
  uint4 values[2][kWarpgroup];
  uint8_t exponents[kWarpgroup];
};

static_assert(sizeof(DerivativeTile) == derivative_bytes(Cuda{}, kTile, kTile));

struct RoundedActivation {
  /// Null outside the result, and if no derivatives are wanted.
  template <int Parts>
  __device__ DerivativeTile* derivatives_at(const OutputTile& tile, int across, int part) const {
    const int row = tile.corner.row;
    const int column = tile.corner.column + across * kTile;
    const int width = tile.columns_of_result();
    if (!derivatives || row >= tile.rows_of_result() || column >= width) return nullptr;
    const int64_t tiles_across = (width + kTile - 1) / kTile;
    return derivatives + (row / kTile * tiles_across + column / kTile) * Parts + part;
  }

  Matmul product;
  GateFunction gate;
  DerivativeTile* derivatives;
  Fp8Result result;
};

/// Of the left or the right half of `derivatives`.
__device__ inline void save_derivatives(DerivativeTile* to, const Accumulator& derivatives,
                                        int half) {
  if (!to) return;
  const auto at = [&](int i) { return derivatives[half * kThreadValues + i]; };
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kThreadValues; ++i) largest = fmaxf(largest, fabsf(at(i)));
  const float scale = scale_for(largest, Fp8Format::e4m3);
  const float multiplier = cuda::fast_reciprocal(scale);
  const unsigned thread = fresh_thread_index();
  const auto word = [&](int i) {
    return round_four<Fp8Format::e4m3>(at(i) * multiplier, at(i + 1) * multiplier,
                                       at(i + 2) * multiplier, at(i + 3) * multiplier);
  };
  store_pack(&to->values[0][thread], {word(0), word(4), word(8), word(12)});
  store_pack(&to->values[1][thread], {word(16), word(20), word(24), word(28)});
  to->exponents[thread] = __float_as_uint(scale) >> kExponentShift;
}

template <class F>
struct ActivateToFp8 : Fp8Writer<Fp8Format::e4m3> {
  using Fp8Writer::Fp8Writer;

  __device__ void apply(Accumulator& sums, const RoundedActivation& args, const OutputTile& tile) {
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      round(tile.scratch, across, 1, [&](int i) {
        const cuda::Tangent tangent = F::at(sums[across * kThreadValues + i]);
        sums[across * kThreadValues + i] = tangent.slope;
        return tangent.value;
      });
      if (!is_sampling()) save_derivatives(args.derivatives_at<1>(tile, across, 0), sums, across);
    }
    write(tile.scratch, tile.corner, tile.columns_of_result());
    report(tile.corner);
  }
};

/// A tile is 64 gates and their 64 values.
struct GateToFp8 : Fp8Writer<Fp8Format::e4m3> {
  using Fp8Writer::Fp8Writer;

  __device__ void apply(Accumulator& sums, const RoundedActivation& args, const OutputTile& tile) {
    cuda::with_gate(args.gate, [&](auto f) {
      round(tile.scratch, 0, 1, [&](int i) {
        const cuda::Tangent gate = cuda::gate_at(f, sums[i]);
        const float value = sums[kThreadValues + i];
        sums[i] = gate.slope * value;
        sums[kThreadValues + i] = gate.value;
        return gate.value * value;
      });
    });
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      if (!is_sampling()) save_derivatives(args.derivatives_at<2>(tile, 0, part), sums, part);
    }
    write<kTile>(tile.scratch, tile.corner, tile.columns_of_result());
    report(tile.corner);
  }
};

/// A thread's share of a DerivativeTile.
struct Derivatives {
  __device__ void fetch(const DerivativeTile* from) {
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

/// It applies the factors' scales with its own, so no Scale comes before it.
template <int Parts>
class BackwardToFp8 : Fp8Writer<Fp8Format::e5m2> {
 public:
  __device__ BackwardToFp8(const RoundedActivation& args, const OutputTile& tile)
      : Fp8Writer{args, tile} {
    constexpr unsigned kLine = 128;
    constexpr unsigned kLines = sizeof(DerivativeTile) / kLine;
    const unsigned thread = fresh_thread_index();
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const void* saved = args.derivatives_at<Parts>(tile, across, 0);
      if (!saved || thread >= Parts * kLines) continue;
      asm volatile(
          "prefetch.global.L2 [%0];" ::"l"(static_cast<const std::byte*>(saved) + thread * kLine));
    }
    left_.fetch(args.derivatives_at<Parts>(tile, 0, 0));
  }

  __device__ void apply(const Accumulator& sums, const RoundedActivation& args,
                        const OutputTile& tile) {
    const int width = tile.columns_of_result();
#pragma unroll 1
    for (int part = 0; part < Parts; ++part) {
      Derivatives saved[2]{left_, {}};
      saved[1].fetch(args.derivatives_at<Parts>(tile, 1, part));
#pragma unroll
      for (int across = 0; across < 2; ++across) {
        round(tile.scratch, across, tile.scale * saved[across].scale(),
              [&](int i) { return sums[across * kThreadValues + i] * saved[across][i]; });
      }
      write(tile.scratch, {tile.corner.row, part * width + tile.corner.column}, (part + 1) * width);
      left_.fetch(part + 1 < Parts ? args.derivatives_at<Parts>(tile, 0, part + 1) : nullptr);
    }
    report(tile.corner);
  }

 private:
  /// Of the next part's left 64 columns. They load while other work is done.
  Derivatives left_;
};

}  // namespace hs::kernels::hopper
