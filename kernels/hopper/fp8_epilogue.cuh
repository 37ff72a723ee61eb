// The parts that apply an MLP's activation, or its derivative, and round the result to FP8.
//
// A matmul whose epilogue writes FP8 is launched three times. The first does only a few tiles, and
// writes nothing but their size. The second rounds with the scale that this suggests, and reports
// any value that did not fit. The third returns at once unless there was one.
#pragma once

#include "kernels/cuda/fp8_tile.cuh"
#include "kernels/cuda/gate.cuh"
#include "kernels/hopper/epilogue.cuh"

namespace hs::kernels::hopper {

inline constexpr int kSampledEachWay = 2;
inline constexpr int kConsumerWarps = kConsumerWarpgroups * kWarpgroup / cuda::kWarp;
inline constexpr int kSampledWarps =
    kSampledEachWay * kSampledEachWay * kPingPongCluster * kConsumerWarps;

/// What the launches tell each other.
struct Survey {
  float typical[kSampledWarps];
  /// The bits of the largest value that did not fit, or 0.
  int32_t overflow;
};

struct Fp8Result {
  enum class Launch : uint8_t { sample, write, rewrite };

  Fp8Output y;
  Survey* survey;
  int sampled_warps;
  Launch launch;
};

/// The base of a part that rounds to FP8. Its arguments have an Fp8Result `result`.
template <Fp8Format Format>
class Fp8Writer {
 public:
  template <class Args>
  __device__ Fp8Writer(const Args& args, const OutputTile& /*tile*/)
      : result_(args.result), scale_(find_scale()) {}

  __device__ bool is_sampling() const { return result_.launch == Fp8Result::Launch::sample; }

  /// Rounds `factor * value(i)`, for a Fragment of the left or the right 64 columns. The left ones
  /// come first.
  template <class Value>
  __device__ void round(Tile& scratch, int across, float factor, const Value& value) {
    using Part = Fragment<kTile>;
    if (across == 0) sync_warpgroup();  // the tile before has been written
    const float multiplier = factor * cuda::fast_reciprocal(scale_);
    const cuda::Fp8Tile tile{scratch.packs};
    float largest = 0;
#pragma unroll
    for (int i = 0; i < Part::kSize; i += 2) {
      const float first = value(i);
      const float second = value(i + 1);
      largest = fmaxf(largest, fmaxf(fabsf(first), fabsf(second)));
      tile.pair_at(across * Part::kSize + i) =
          cuda::round_pair<Format>(first * multiplier, second * multiplier);
    }
    largest_ = fmaxf(largest_, largest * factor);
  }

  /// Writes what has been rounded, as far as it lies before column `end`.
  template <int Columns = cuda::kFp8Columns>
  __device__ void write(Tile& scratch, Corner corner, int end) const {
    sync_warpgroup();
    if (!is_sampling())
      cuda::Fp8Tile{scratch.packs}.write<Format, Columns>(result_.y, scale_, corner, end);
  }

  /// Once all of the tile at `corner` has been rounded.
  __device__ void report(Corner corner) const {
    Survey& survey = *result_.survey;
    if (is_sampling()) {
      const float typical = cuda::warp_sum(largest_) / cuda::kWarp;
      if (threadIdx.x % cuda::kWarp != 0) return;
      survey.typical[blockIdx.x * kConsumerWarps + threadIdx.x / cuda::kWarp] = typical;
      survey.overflow = 0;
      return;
    }
    if (corner.row + corner.column == 0 && threadIdx.x % kWarpgroup == 0) *result_.y.scale = scale_;
    const bool fits = largest_ * cuda::fast_reciprocal(scale_) <= largest_of(Format);
    if (!fits && result_.launch == Fp8Result::Launch::write) {
      atomicMax(&survey.overflow, __float_as_int(largest_));
    }
  }

 private:
  __device__ static void sync_warpgroup() {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + kConsumers + threadIdx.x / kWarpgroup),
                 "n"(kWarpgroup)
                 : "memory");
  }

  __device__ float find_scale() const {
    const Survey& survey = *result_.survey;
    if (is_sampling()) return 1;
    if (result_.launch == Fp8Result::Launch::rewrite) {
      return scale_for(__int_as_float(survey.overflow), Format);
    }
    float sum = 0;
#pragma unroll
    for (int first = 0; first < kSampledWarps; first += cuda::kWarp) {
      const int warp = first + static_cast<int>(threadIdx.x % cuda::kWarp);
      if (warp < result_.sampled_warps) sum += survey.typical[warp];
    }
    const float typical =
        __fdividef(cuda::warp_sum(sum), static_cast<float>(result_.sampled_warps));
    return scale_for(guessed_limit(typical, Format), Format);
  }

  const Fp8Result& result_;
  float scale_;
  float largest_ = 0;
};

/// A few of the tiles, evenly spread.
inline TileScheduler sample_of(TileScheduler all) {
  const int down = std::min(all.down(), kSampledEachWay);
  const int across = std::min(all.across(), kSampledEachWay);
  TileScheduler some = all;
  some.order = {down, across, across};
  some.size = {all.down() / down * all.size.row, all.across() / across * all.size.column};
  return some;
}

/// For `args` whose member `result` has its `y`. The workspace is a Survey.
template <class Args>
void start_with_fp8_result(const Cuda& cuda, const char* name, void (*kernel)(Mainloop, Args),
                           Mainloop mainloop, Args args) {
  using enum Fp8Result::Launch;
  Mainloop sampled = mainloop;
  sampled.tiles = sample_of(mainloop.tiles);
  Fp8Result& result = args.result;
  result.survey = reinterpret_cast<Survey*>(cuda.workspace);
  result.sampled_warps = sampled.tiles.count() * kPingPongCluster * kConsumerWarps;
  result.launch = sample;
  start_ping_pong(cuda, name, kernel, sampled, args);
  result.launch = write;
  start_ping_pong(cuda, name, kernel, mainloop, args);
  result.launch = rewrite;
  mainloop.is_wanted = &result.survey->overflow;
  start_ping_pong(cuda, name, kernel, mainloop, args);
}

inline constexpr int kExponentShift = 23;

/// For 64 x 64 hidden values, their derivatives by the product, or by the gate or the value. They
/// go from a thread's registers in forward to the same thread's in backward, so they are stored in
/// that order, and each thread has a scale of its own.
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
    return cuda::round_four<Fp8Format::e4m3>(at(i) * multiplier, at(i + 1) * multiplier,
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
        sums[across * kThreadValues + i] = tangent.derivative;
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
        sums[i] = gate.derivative * value;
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
    const uint4 pack = values[i / cuda::kFp8Pack];
    const uint32_t words[]{pack.x, pack.y, pack.z, pack.w};
    const float2 pair = cuda::widen_pair(words[i / 4 % 4], i / 2 % 2);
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
