// Every block reads the same sample, so all guess the same scale with no launch before them. Each
// notes the largest value that it met, for the second launch to see whether it has work to do.
#include <algorithm>

#include "kernels/cuda/bands.cuh"
#include "kernels/cuda/fp8_tile.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kBlocksOfAMultiprocessor = 6;
constexpr int kPacksAcross = kFp8Columns / kPack;
constexpr int kRowsAtOnce = kWarpgroup / kPacksAcross;
/// The tiles that are in work together form a band, so that both results get long runs of memory.
constexpr int kBandTiles = 16;

using Bf16 = WholePacksOf<DType::bf16>;

struct Problem {
  CastToFp8 cast;
  Bands tiles;     // of the transposed matrix
  float* largest;  // of each block
  bool is_second_launch;

  __device__ Corner corner(int index) const {
    const Corner tile = tiles.cell(index);
    return {tile.column * kFragmentRows, tile.row * kFp8Columns};
  }
};

__device__ float largest_in(const Pack& values, float largest = 0) {
#pragma unroll
  for (int i = 0; i < kPack; ++i) largest = fmaxf(largest, fabsf(values[i]));
  return largest;
}

/// One value from each warp, for every thread.
__device__ float4 of_each_warp(float value) {
  __shared__ float4 values;
  __syncthreads();
  if (threadIdx.x % kWarp == 0) (&values.x)[threadIdx.x / kWarp] = value;
  __syncthreads();
  return values;
}

__device__ float block_max(float value) {
  const float4 all =
      of_each_warp(full_warp_reduce(value, [](float a, float b) { return fmaxf(a, b); }));
  return fmaxf(fmaxf(all.x, all.y), fmaxf(all.z, all.w));
}

/// Multiples of the golden ratio spread the sample over both the rows and the columns.
__device__ float guess_scale(const CastToFp8& cast) {
  const uint64_t packs = int64_t{cast.y.rows} * cast.y.columns / kPack;
  const auto pack = static_cast<int64_t>(uint32_t{threadIdx.x * 0x9E3779B9U} * packs >> 32);
  const float4 all = of_each_warp(warp_sum(largest_in(load<Bf16>(cast.x, pack * kPack, kPack))));
  const float typical = (all.x + all.y + all.z + all.w) / kWarpgroup;
  return scale_for(guessed_limit(typical, cast.y.format), cast.y.format);
}

/// Returns the largest of this thread's values.
template <Fp8Format Format>
__device__ float round_into(const Fp8Tile& tile, const CastToFp8& cast, Corner corner,
                            float multiplier) {
  const int column = static_cast<int>(threadIdx.x) % kPacksAcross * kPack;
  const auto row_of = [](int i) {
    return i * kRowsAtOnce + static_cast<int>(threadIdx.x) / kPacksAcross;
  };
  RawPack raw[kFragmentRows / kRowsAtOnce];
  float factors[kFragmentRows / kRowsAtOnce];
#pragma unroll
  for (int i = 0; i < kFragmentRows / kRowsAtOnce; ++i) {
    const int64_t row = corner.row + row_of(i);
    const bool exists = row < cast.y.rows && corner.column + column < cast.y.columns;
    raw[i] = fetch<Bf16>(cast.x, row * cast.y.columns + corner.column + column, exists ? kPack : 0);
    factors[i] = exists && cast.row_factors ? cast.row_factors[row] : 1;
  }
  __syncthreads();  // the tile before has been written
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kFragmentRows / kRowsAtOnce; ++i) {
    const Pack values = unpack(raw[i], Bf16::kType);
    largest = largest_in(values, largest);
    const Pack v = values * (factors[i] * multiplier);
    tile.at<uint2>(row_of(i), column) = {round_four<Format>(v[0], v[1], v[2], v[3]),
                                         round_four<Format>(v[4], v[5], v[6], v[7])};
  }
  __syncthreads();
  return largest;
}

template <Fp8Format Format>
__global__ void __launch_bounds__(kWarpgroup, kBlocksOfAMultiprocessor)
    cast_to_fp8(const __grid_constant__ Problem p) {
  __shared__ Fp8Tile::Packs scratch;
  await_earlier_kernels();
  const Fp8Output& y = p.cast.y;
  float scale = 0;
  if (p.is_second_launch) {
    float largest = 0;
    for (unsigned i = threadIdx.x; i < gridDim.x; i += kWarpgroup) {
      largest = fmaxf(largest, p.largest[i]);
    }
    largest = block_max(largest);
    if (largest == 0) return;
    scale = scale_for(largest, Format);
  } else {
    scale = p.cast.has_scale ? *y.scale : guess_scale(p.cast);
  }
  if (!p.cast.has_scale && blockIdx.x == 0 && threadIdx.x == 0) *y.scale = scale;

  const Fp8Tile tile{scratch};
  float largest = 0;
  for (unsigned index = blockIdx.x; index < p.tiles.count(); index += gridDim.x) {
    const Corner corner = p.corner(static_cast<int>(index));
    largest = fmaxf(largest, round_into<Format>(tile, p.cast, corner, 1 / scale));
    tile.write<Format>(y, scale, corner, y.columns);
  }
  if (p.cast.has_scale || p.is_second_launch) return;
  largest = block_max(largest);
  if (threadIdx.x == 0) p.largest[blockIdx.x] = largest / scale > largest_of(Format) ? largest : 0;
}

int64_t most_blocks(const Cuda& cuda) { return kBlocksOfAMultiprocessor * cuda.multiprocessors; }

}  // namespace

int64_t workspace_bytes(const Cuda& cuda, const CastToFp8& args) {
  return args.has_scale ? 0 : 4 * most_blocks(cuda);
}

void run(const Cuda& cuda, const CastToFp8& args) {
  using enum Fp8Format;
  const Bands tiles{ceil_div(args.y.columns, kFp8Columns), ceil_div(args.y.rows, kFragmentRows),
                    kBandTiles};
  Problem problem{args, tiles, reinterpret_cast<float*>(cuda.workspace), false};
  const auto kernel = args.y.format == e4m3 ? cast_to_fp8<e4m3> : cast_to_fp8<e5m2>;
  const Grid grid{static_cast<unsigned>(std::min<int64_t>(tiles.count(), most_blocks(cuda))),
                  kWarpgroup};
  start(cuda, "cast to fp8", kernel, grid, problem);
  if (args.has_scale) return;
  problem.is_second_launch = true;
  start(cuda, "cast to fp8 again", kernel, grid, problem);
}

}  // namespace hs::kernels
