// A block sums one tile of one layer's gradient over all the tokens, so nothing is split and added
// up afterwards. The bias gradient is one more product, with a column of ones.
#include <algorithm>

#include "kernels/hopper/grouped_gemm.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

constexpr int kConsumerThreads = 2 * kWarpgroup;
constexpr int kMatmulThreads = kConsumerThreads + kWarp;

struct Layer {
  Factors factors;
  TileScheduler tiles;
  Output dweight;
  Output dbias;
};

struct Problem {
  int first_tile[kMostLayers];
  Layer layers[kMostLayers];
};

template <class Stages>
struct Shared {
  Stages ring;
  uint32_t ones[kWarp];
  Stages::Barriers barriers;
};

template <int Columns>
__device__ void write_sums(const Layer& layer, Corner corner, const Fragment<Columns>& sums) {
  auto* result = static_cast<float*>(layer.dweight.data);
  const auto pair_at = [&](int i) -> float2* {
    const int row = corner.row + sums.row(sums.side(i));
    const int column = corner.column + sums.column(i);
    if (row >= layer.tiles.m || column >= layer.tiles.n) return nullptr;
    return reinterpret_cast<float2*>(result + int64_t{row} * layer.tiles.n + column);
  };
#pragma unroll
  for (int i = 0; i < sums.kSize; i += 2) {
    float2* pair = pair_at(i);
    if (!pair) continue;
    // One thread adds to each address, so the order is fixed; an atomic only saves it the wait.
    if (layer.dweight.accumulate) {
      asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(pair), "f"(sums[i]),
                   "f"(sums[i + 1])
                   : "memory");
    } else {
      *pair = {sums[i], sums[i + 1]};
    }
  }
}

template <DType Type, int Columns, class Pipeline>
__device__ void sum_block(const Layer& layer, Corner corner, Pipeline& pipeline,
                          const uint32_t* shared_ones) {
  using enum Major;
  const int group = own_warpgroup();
  // Where there are two blocks for these rows, each takes half of that extra work.
  const bool with_bias = layer.dbias.data && corner.column == group % layer.tiles.across * Columns;
  Fragment<Columns> sums{};
  Fragment<8> bias{};
  wgmma_fence(sums, bias);
  if (with_bias) {
    // With no swizzle and no strides, every 8 x 8 part of this factor is the same 128 bytes.
    const uint64_t ones = shared_address(shared_ones) / 16 % (1U << 14);
    pipeline.template multiply<mn>(layer.tiles.depth, [&](const Tile* a, uint64_t b, int step) {
      multiply_step<Type, mn, mn>(sums, locate<mn>(a + group, step), b);
      multiply_step<Type, mn, k>(bias, locate<mn>(a + group, step), ones);
    });
    pipeline.finish(sums, bias);
  } else {
    pipeline.template multiply<mn>(layer.tiles.depth, [&](const Tile* a, uint64_t b, int step) {
      multiply_step<Type, mn, mn>(sums, locate<mn>(a + group, step), b);
    });
    pipeline.finish(sums);
  }

  corner.row += group * kTile;
  write_sums(layer, corner, sums);
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int row = corner.row + bias.row(side);
    if (with_bias && threadIdx.x % 4 == 0 && row < layer.tiles.m) {
      store(layer.dbias, row, 1, {{bias[2 * side]}});
    }
  }
}

template <DType Type, class Stages>
__global__ void __launch_bounds__(kMatmulThreads, Stages::kColumns == Narrow::kColumns ? 2 : 1)
    grouped_gemm(const __grid_constant__ Problem p) {
  const auto tile = static_cast<int>(blockIdx.x / Stages::kClusterSize);
  int index = 0;
  while (index + 1 < kMostLayers && p.first_tile[index + 1] <= tile) ++index;
  const Layer& layer = p.layers[index];
  Corner corner = layer.tiles.corner(tile - p.first_tile[index]);
  corner.row += static_cast<int>(blockIdx.x % Stages::kClusterSize) * kBlockRows;

  auto& shared = shared_as<Shared<Stages>>();
  if (threadIdx.x < kWarp) shared.ones[threadIdx.x] = narrow_pair(1, 1, Type);
  fence_async_proxy();
  Pipeline<Stages, Major::mn> pipeline{layer.factors, shared.ring, shared.barriers, 2};
  if (threadIdx.x < kConsumerThreads) {
    sum_block<Type, Stages::kColumns>(layer, corner, pipeline, shared.ones);
  } else if (threadIdx.x == kConsumerThreads) {
    pipeline.template load<Major::mn>(layer.factors, corner, layer.tiles.depth);
  }
  if constexpr (Stages::kClusterSize > 1) leave_cluster();
}

template <class Stages>
void start_blocks(const Cuda& cuda, const GroupedGemm& args) {
  Problem problem{};
  std::ranges::fill(problem.first_tile, INT32_MAX);
  int tiles = 0;
  for (size_t i = 0; i < args.layers.size(); ++i) {
    const LayerGradients& layer = args.layers[i];
    problem.first_tile[i] = tiles;
    problem.layers[i] = {map_factors(layer.product), tiles_of<Stages>(layer), layer.product.c,
                         layer.dbias};
    tiles += problem.layers[i].tiles.count();
  }
  constexpr unsigned kClusterSize = Stages::kClusterSize;
  start(cuda, "grouped GEMM",
        args.layers[0].product.a.dtype == DType::bf16 ? grouped_gemm<DType::bf16, Stages>
                                                      : grouped_gemm<DType::fp16, Stages>,
        {tiles * kClusterSize, kMatmulThreads, sizeof(Shared<Stages>),
         kClusterSize > 1 ? kClusterSize : 0},
        problem);
}

}  // namespace

void hopper::run_grouped_gemm(const Cuda& cuda, const GroupedGemm& args) {
  if (suit_wide_blocks(args)) {
    start_blocks<Wide>(cuda, args);
  } else {
    start_blocks<Narrow>(cuda, args);
  }
}

}  // namespace hs::kernels
