// A block sums one tile of one layer's gradient over all the tokens, so nothing is split and added
// up afterwards. The bias gradient is one more product, with a column of ones.
#include <algorithm>

#include "kernels/fused_matmul.h"
#include "kernels/hopper/pipeline.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

constexpr int kMostLayers = 20;

/// Two narrow blocks share a multiprocessor, so one multiplies while the other starts or writes.
using Narrow = Ring<128, 3, 1>;
/// A wide one reads half as much for each product, which counts where the sums are long.
using Wide = Ring<256, 4, 2>;

template <class Stages>
TileScheduler tiles_of(const LayerGradients& layer) {
  return {layer.product.shape, Stages::kClusterSize * kBlockRows, Stages::kColumns};
}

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

/// Calls `write(pair, first, second)` for each of this thread's pairs that the gradient has.
template <class Pair, int Columns, class Write>
__device__ void for_each_pair(const Layer& layer, Corner corner, const Fragment<Columns>& sums,
                              const Write& write) {
#pragma unroll
  for (int i = 0; i < sums.kSize; i += 2) {
    const int row = corner.row + sums.row(sums.side(i));
    const int column = corner.column + sums.column(i);
    if (row >= layer.tiles.m || column >= layer.tiles.n) continue;
    write(static_cast<Pair*>(layer.dweight.data) + (int64_t{row} * layer.tiles.n + column) / 2,
          sums[i], sums[i + 1]);
  }
}

template <DType Type, int Columns>
__device__ void write_sums(const Layer& layer, Corner corner, const Fragment<Columns>& sums) {
  const bool adds = layer.dweight.accumulate;
  if (layer.dweight.dtype == Type) {
    for_each_pair<uint32_t>(layer, corner, sums, [=](uint32_t* pair, float first, float second) {
      const Pack before = unpack({{adds ? *pair : 0}}, Type);
      *pair = narrow_pair(before[0] + first, before[1] + second, Type);
    });
    return;
  }
  for_each_pair<float2>(layer, corner, sums, [=](float2* pair, float first, float second) {
    // One thread adds to each address, so the order is fixed; an atomic only saves it the wait.
    if (adds) {
      asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(pair), "f"(first), "f"(second)
                   : "memory");
    } else {
      *pair = {first, second};
    }
  });
}

template <DType Type, int Columns, class Pipeline>
__device__ void sum_block(const Layer& layer, Corner corner, Pipeline& pipeline,
                          const uint32_t* shared_ones) {
  using enum Major;
  const int group = own_warpgroup();
  // Where there are two blocks for these rows, each takes half of that extra work.
  const bool with_bias =
      layer.dbias.data && corner.column == group % layer.tiles.across() * Columns;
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
  write_sums<Type>(layer, corner, sums);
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
  } else if (elect_one()) {
    pipeline.template load<Major::mn>(layer.factors, corner, layer.tiles.depth);
    pipeline.await_releases();
  }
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

// Past this, cuBLASLt beats narrow blocks.
constexpr double kMostNarrowFlops = 30e9;

/// The share of the GPU that these layers fill.
double waves(const Cuda& cuda, const GroupedGemm& args) {
  int blocks = 0;
  for (const LayerGradients& layer : args.layers) blocks += tiles_of<Narrow>(layer).count();
  return blocks / (2.0 * cuda.multiprocessors);
}

bool is_deep(const LayerGradients& layer) { return layer.product.shape.k > 1024; }

/// Whether wide blocks are at least nine tenths full.
bool suits_wide_blocks(const LayerGradients& layer) {
  const TileScheduler tiles = tiles_of<Wide>(layer);
  const int64_t covered = int64_t{tiles.count()} * tiles.size.row * tiles.size.column;
  return is_deep(layer) && 10 * int64_t{tiles.m} * tiles.n >= 9 * covered;
}

bool suit_wide_blocks(const GroupedGemm& args) {
  return std::ranges::all_of(args.layers, suits_wide_blocks);
}

/// It leaves out layers so large that cuBLASLt is at its best on them.
Refusal refusal(const Cuda& cuda, const LayerGradients& args) {
  const Matmul& product = args.product;
  const bool takes = can_pipeline(product) && product.shape.transpose_a &&
                     !product.shape.transpose_b &&
                     (product.c.dtype == DType::fp32 || product.c.dtype == product.a.dtype) &&
                     (describe(product).flops < kMostNarrowFlops ||
                      (suits_wide_blocks(args) && waves(cuda, {{args}}) <= 1));
  return takes ? Refusal{} : "";
}

bool has_room(const Cuda& cuda, const GroupedGemm& args, const LayerGradients& next) {
  if (args.layers.empty()) return true;
  if (args.layers.size() >= kMostLayers || args.layers[0].product.a.dtype != next.product.a.dtype) {
    return false;
  }
  // A second wave of long blocks would run on a nearly empty GPU.
  return !is_deep(next) || waves(cuda, args) + waves(cuda, {{next}}) <= 1;
}

bool is_faster(const Cuda& cuda, const GroupedGemm& args) {
  // Both sides in microseconds. cuBLASLt's rate grows with the multiprocessors, since it splits the
  // sums among them. Ours takes as long as its longest sum, a stage at a time.
  constexpr double kLibraryLaunches = 7;
  constexpr double kFlopsOfAMultiprocessor = 4.17e6;
  constexpr double kSummedElements = 1.7e6;
  const bool has_a_multiprocessor_each = waves(cuda, args) <= 0.5 && !suit_wide_blocks(args);
  const double stage = has_a_multiprocessor_each ? 0.45 : 0.8;
  double library = 0;
  double longest = 0;
  for (const auto& [product, dbias] : args.layers) {
    const MatmulShape& s = product.shape;
    // An adapter's product takes as long as reading its factors does.
    library += kLibraryLaunches +
               std::max(describe(product).flops / (kFlopsOfAMultiprocessor * cuda.multiprocessors),
                        static_cast<double>((s.m + s.n) * s.k) / kSummedElements);
    if (dbias.data) library += static_cast<double>(s.m * s.k) / kSummedElements;
    longest = std::max(longest, stage * static_cast<double>(ceil_div(s.k, kTile)));
  }
  return longest < library;
}

void run_blocks(const Cuda& cuda, const GroupedGemm& args) {
  suit_wide_blocks(args) ? start_blocks<Wide>(cuda, args) : start_blocks<Narrow>(cuda, args);
}

}  // namespace

const GroupedGemmKernel hopper::kGroupedGemm{
    "gathered, on wgmma", Generation::hopper, refusal, has_room, is_faster, {run_blocks}};

}  // namespace hs::kernels
