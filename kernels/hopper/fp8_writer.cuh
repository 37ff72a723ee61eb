// A matmul whose epilogue writes FP8 is launched three times. The first does only a few tiles, and
// writes nothing but their size. The second rounds with the scale that this suggests, and reports
// any value that did not fit. The third returns at once unless there was one.
#pragma once

#include "kernels/cuda/nonlinearities.cuh"
#include "kernels/hopper/fp8_tile.cuh"
#include "kernels/hopper/ping_pong.cuh"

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
    const Fp8Tile tile{scratch};
    float largest = 0;
#pragma unroll
    for (int i = 0; i < Part::kSize; i += 2) {
      const float first = value(i);
      const float second = value(i + 1);
      largest = fmaxf(largest, fmaxf(fabsf(first), fabsf(second)));
      tile.pair_at(across * Part::kSize + i) =
          round_pair<Format>(first * multiplier, second * multiplier);
    }
    largest_ = fmaxf(largest_, largest * factor);
  }

  /// Writes what has been rounded, as far as it lies before column `end`.
  template <int Columns = kFp8Columns>
  __device__ void write(Tile& scratch, Corner corner, int end) const {
    sync_warpgroup();
    if (!is_sampling()) Fp8Tile{scratch}.write<Format, Columns>(result_.y, scale_, corner, end);
  }

  /// Once all of the tile at `corner` has been rounded.
  __device__ void report(Corner corner) const {
    Survey& survey = *result_.survey;
    if (is_sampling()) {
      const float typical = warp_sum(largest_) / cuda::kWarp;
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
    const float typical = __fdividef(warp_sum(sum), static_cast<float>(result_.sampled_warps));
    return scale_for(guessed_limit(typical, Format), Format);
  }

  const Fp8Result& result_;
  float scale_;
  float largest_ = 0;
};

/// A few of the tiles, evenly spread.
inline TileScheduler sample_of(TileScheduler all) {
  TileScheduler some = all;
  some.down = std::min(all.down, kSampledEachWay);
  some.across = some.band = std::min(all.across, kSampledEachWay);
  some.size = {all.down / some.down * all.size.row, all.across / some.across * all.size.column};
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

}  // namespace hs::kernels::hopper
