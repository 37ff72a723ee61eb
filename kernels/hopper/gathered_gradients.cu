// A block sums one piece of one layer's gradient over all the tokens, so nothing is split and added
// up afterwards. The bias gradient is one more product, with a column of ones.
#include <algorithm>

#include "kernels/fused_matmul.h"
#include "kernels/hopper/pipeline.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

constexpr int kMostLayers = 20;
// Past this, cuBLASLt beats narrow blocks.
constexpr double kMostNarrowFlops = 30e9;

struct Layer {
  Factors factors;
  Pieces pieces;
  Output dweight;
  Output dbias;
};

struct Problem {
  int first_piece[kMostLayers];
  Layer layers[kMostLayers];
};

/// Two narrow blocks share a multiprocessor, so one multiplies while the other starts or writes.
using Narrow = Ring<128, 3, 1>;
/// A wide one reads half as much for each product, which counts where the sums are long.
using Wide = Ring<256, 4, 2>;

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
    if (row >= layer.pieces.m || column >= layer.pieces.n) return nullptr;
    return reinterpret_cast<float2*>(result + int64_t{row} * layer.pieces.n + column);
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
  using enum Sum;
  const int group = own_warpgroup();
  // Where there are two blocks for these rows, each takes half of that extra work.
  const bool with_bias = layer.dbias.data && corner.column == group % layer.pieces.across * Columns;
  Fragment<Columns> sums{};
  Fragment<8> bias{};
  begin_products(sums, bias);
  if (with_bias) {
    // With no swizzle and no strides, every 8 x 8 part of this factor is the same 128 bytes.
    const uint64_t ones = shared_address(shared_ones) / 16 % (1U << 14);
    pipeline.multiply(layer.pieces.depth, [&](const Tile* a, uint64_t b, int step) {
      multiply_step<Type, down, down>(sums, locate<down>(a + group, step), b);
      multiply_step<Type, down, along>(bias, locate<down>(a + group, step), ones);
    });
    pipeline.finish(sums, bias);
  } else {
    pipeline.multiply(layer.pieces.depth, [&](const Tile* a, uint64_t b, int step) {
      multiply_step<Type, down, down>(sums, locate<down>(a + group, step), b);
    });
    pipeline.finish(sums);
  }

  corner.row += group * kTile;
  write_sums(layer, corner, sums);
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int row = corner.row + bias.row(side);
    if (with_bias && threadIdx.x % 4 == 0 && row < layer.pieces.m) {
      store(layer.dbias, row, 1, {{bias[2 * side]}});
    }
  }
}

template <DType Type, class Stages>
__global__ void __launch_bounds__(kMatmulThreads, Stages::kColumns == Narrow::kColumns ? 2 : 1)
    gathered_gradients(const __grid_constant__ Problem p) {
  const auto piece = static_cast<int>(blockIdx.x / Stages::kSharers);
  int index = 0;
  while (index + 1 < kMostLayers && p.first_piece[index + 1] <= piece) ++index;
  const Layer& layer = p.layers[index];
  Corner corner = layer.pieces.corner(piece - p.first_piece[index]);
  corner.row += static_cast<int>(blockIdx.x % Stages::kSharers) * kBlockRows;

  auto& shared = shared_as<Shared<Stages>>();
  if (threadIdx.x < kWarp) shared.ones[threadIdx.x] = narrow_pair(1, 1, Type);
  publish_shared();
  Pipeline<Type, Stages, Sum::down, Sum::down> pipeline{layer.factors, shared.ring, shared.barriers,
                                                        2};
  if (is_multiplier()) {
    sum_block<Type, Stages::kColumns>(layer, corner, pipeline, shared.ones);
  } else if (is_loader()) {
    pipeline.load(corner, layer.pieces.depth);
  }
  if constexpr (Stages::kSharers > 1) leave_cluster();
}

template <class Stages>
Pieces pieces_of(const LayerGradients& layer) {
  return {layer.product.shape, Stages::kSharers * kBlockRows, Stages::kColumns};
}

/// The share of the GPU that these layers fill.
double waves(const Cuda& cuda, const GatheredGradients& args) {
  int blocks = 0;
  for (const LayerGradients& layer : args.layers) blocks += pieces_of<Narrow>(layer).count();
  return blocks / (2.0 * cuda.multiprocessors);
}

bool is_deep(const LayerGradients& layer) { return layer.product.shape.k > 1024; }

/// Whether wide blocks are at least nine tenths full.
bool suits_wide_blocks(const LayerGradients& layer) {
  const Pieces pieces = pieces_of<Wide>(layer);
  const int64_t covered = int64_t{pieces.count()} * pieces.size.row * pieces.size.column;
  return is_deep(layer) && 10 * int64_t{pieces.m} * pieces.n >= 9 * covered;
}

template <class Stages>
void start_blocks(const Cuda& cuda, const GatheredGradients& args) {
  Problem problem{};
  std::ranges::fill(problem.first_piece, INT32_MAX);
  int pieces = 0;
  for (size_t i = 0; i < args.layers.size(); ++i) {
    const LayerGradients& layer = args.layers[i];
    problem.first_piece[i] = pieces;
    problem.layers[i] = {map_factors(layer.product), pieces_of<Stages>(layer), layer.product.c,
                         layer.dbias};
    pieces += problem.layers[i].pieces.count();
  }
  constexpr unsigned kSharers = Stages::kSharers;
  start(cuda, "gathered gradients",
        args.layers[0].product.a.dtype == DType::bf16 ? gathered_gradients<DType::bf16, Stages>
                                                      : gathered_gradients<DType::fp16, Stages>,
        {pieces * kSharers, kMatmulThreads, sizeof(Shared<Stages>), kSharers > 1 ? kSharers : 0},
        problem);
}

}  // namespace

bool can_run(const Cuda& cuda, const LayerGradients& args) {
  const Matmul& product = args.product;
  return can_pipeline(cuda, product) && product.shape.transpose_a && !product.shape.transpose_b &&
         product.c.dtype == DType::fp32 &&
         (describe(product).flops < kMostNarrowFlops ||
          (suits_wide_blocks(args) && waves(cuda, {{args}}) <= 1));
}

bool has_room(const Cuda& cuda, const GatheredGradients& args, const LayerGradients& next) {
  if (args.layers.empty()) return true;
  if (args.layers.size() >= kMostLayers || args.layers[0].product.a.dtype != next.product.a.dtype) {
    return false;
  }
  // A second wave of long blocks would run on a nearly empty GPU.
  return !is_deep(next) || waves(cuda, args) + waves(cuda, {{next}}) <= 1;
}

bool is_faster(const Cuda& cuda, const GatheredGradients& args) {
  // Microseconds, as measured on an H100.
  constexpr double kLibraryLaunches = 7;
  constexpr double kLibraryFlops = 5.5e8;
  constexpr double kSummedElements = 1.7e6;
  const bool has_a_multiprocessor_each =
      waves(cuda, args) <= 0.5 && !std::ranges::all_of(args.layers, suits_wide_blocks);
  const double stage = has_a_multiprocessor_each ? 0.45 : 0.8;
  double library = 0;
  double longest = 0;
  for (const auto& [product, dbias] : args.layers) {
    const MatmulShape& s = product.shape;
    library += kLibraryLaunches + describe(product).flops / kLibraryFlops;
    if (dbias.data) library += static_cast<double>(s.m * s.k) / kSummedElements;
    longest = std::max(longest, stage * static_cast<double>(ceil_div(s.k, kTile)));
  }
  return longest < library;
}

void run(const Cuda& cuda, const GatheredGradients& args) {
  if (std::ranges::all_of(args.layers, suits_wide_blocks)) {
    start_blocks<Wide>(cuda, args);
  } else {
    start_blocks<Narrow>(cuda, args);
  }
}

}  // namespace hs::kernels
