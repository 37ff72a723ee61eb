// The result is small and the sums are long, so the blocks of a cluster share out k and then add
// up their parts, in a fixed order, from each other's shared memory. The bias gradient is one more
// product, with a column of ones.
#include <algorithm>

#include "kernels/fused_matmul.h"
#include "kernels/hopper/pipeline.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

constexpr int kLargestCluster = 8;

struct Problem {
  Factors factors;
  Blocks blocks;
  int m;
  int n;
  int depth;  // in tiles
  int splits;
  Output dweight;
  Output dbias;
};

template <int Columns>
struct Shared {
  union {
    Stages<Columns> stages;
    /// The bias gradient follows each row, in a pack that also staggers the banks.
    float sums[kBlockRows][Columns + kPack];
  };
  uint32_t ones[kWarp];
  StageBarriers barriers;
};

__device__ void sync_multiplying_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(kMultiplyingThreads) : "memory");
}

__device__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/// The pack that block `rank` of this cluster has where this one has `own`.
__device__ Pack pack_of(int rank, const float* own) {
  Pack p;
  asm volatile(
      "{ .reg .u32 at; mapa.shared::cluster.u32 at, %8, %9;\n"
      "ld.shared::cluster.v4.f32 {%0,%1,%2,%3}, [at];\n"
      "ld.shared::cluster.v4.f32 {%4,%5,%6,%7}, [at+16]; }"
      : "=f"(p[0]), "=f"(p[1]), "=f"(p[2]), "=f"(p[3]), "=f"(p[4]), "=f"(p[5]), "=f"(p[6]),
        "=f"(p[7])
      : "r"(shared_address(own)), "r"(rank));
  return p;
}

__device__ Pack add_parts(const float* own, int splits) {
  Pack parts[kLargestCluster];
#pragma unroll
  for (int rank = 0; rank < kLargestCluster; ++rank)
    parts[rank] = rank < splits ? pack_of(rank, own) : Pack{};
#pragma unroll
  for (int rank = 1; rank < kLargestCluster; ++rank) parts[0] = parts[0] + parts[rank];
  return parts[0];
}

template <int Columns>
__device__ void write_share(const Problem& p, const Shared<Columns>& shared, Corner corner,
                            int rank, bool with_bias) {
  constexpr int kAcross = Columns / kPack;
  const int thread = rank * kMultiplyingThreads + static_cast<int>(threadIdx.x);
  const int rows = min(kBlockRows, p.m - corner.row);
  for (int i = thread; i < rows * kAcross; i += p.splits * kMultiplyingThreads) {
    const int row = i / kAcross;
    const int column = i % kAcross * kPack;
    if (corner.column + column >= p.n) continue;
    store<WholePacks>(p.dweight, int64_t{corner.row + row} * p.n + corner.column + column, kPack,
                      add_parts(&shared.sums[row][column], p.splits));
  }
  if (with_bias && thread < rows) {
    store(p.dbias, corner.row + thread, 1, add_parts(&shared.sums[thread][Columns], p.splits));
  }
}

template <DType Type, int Columns>
__global__ void __launch_bounds__(kMatmulThreads, resident_blocks(Columns))
    weight_gradient(const __grid_constant__ Problem p) {
  using enum Sum;
  auto& shared = shared_as<Shared<Columns>>();
  if (threadIdx.x < kWarp) shared.ones[threadIdx.x] = narrow_pair(1, 1, Type);
  publish_shared();
  Pipeline<Type, Columns, down, down> pipeline{p.factors, shared.stages, shared.barriers};
  const int rank = static_cast<int>(blockIdx.x) % p.splits;
  const Corner corner = p.blocks.corner(static_cast<int>(blockIdx.x) / p.splits);
  const int first = p.depth * rank / p.splits;
  const int end = p.depth * (rank + 1) / p.splits;
  if (!pipeline.multiplies()) {
    if (pipeline.loads()) pipeline.load(corner, first, end);
    return;
  }

  const bool with_bias = p.dbias.data && corner.column == 0;
  Fragment<Columns> sums{};
  Fragment<8> bias{};
  if (with_bias) {
    // With no swizzle and no strides, every 8 x 8 piece of this factor is the same 128 bytes.
    const uint64_t ones = shared_address(shared.ones) / 16 % (1U << 14);
    pin(bias);
    pipeline.multiply(sums, end - first,
                      [&](uint64_t a) { multiply_step<Type, down, along>(bias, a, ones); });
    pin(bias);
  } else {
    pipeline.multiply(sums, end - first, [](uint64_t) {});
  }

  sync_multiplying_threads();  // the stages are free
  auto* rows = shared.sums + pipeline.warpgroup() * kTile;
#pragma unroll
  for (int i = 0; i < sums.kSize; i += 2) {
    *reinterpret_cast<float2*>(&rows[sums.row(sums.side(i))][sums.column(i)]) = {sums[i],
                                                                                 sums[i + 1]};
  }
#pragma unroll
  for (int i = 0; i < bias.kSize; ++i)
    rows[bias.row(bias.side(i))][Columns + bias.column(i)] = bias[i];
  sync_cluster();
  write_share(p, shared, corner, rank, with_bias);
  sync_cluster();  // a block's shared memory must outlast its readers
}

template <int Columns>
void start_blocks(const Cuda& cuda, const WeightGradient& args) {
  const Matmul& product = args.product;
  const MatmulShape& s = product.shape;
  const Blocks blocks{s, Columns};
  const auto depth = static_cast<int>(ceil_div(s.k, kTile));
  const int room = knob("WROOM", 132) / blocks.count();
  const int splits =
      args.splits > 0 ? args.splits
                      : std::clamp(std::min(room, depth / knob("WDEPTH", 16)), 1, kLargestCluster);
  const Problem problem{.factors = map_factors(product),
                        .blocks = blocks,
                        .m = static_cast<int>(s.m),
                        .n = static_cast<int>(s.n),
                        .depth = depth,
                        .splits = splits,
                        .dweight = product.c,
                        .dbias = args.dbias};
  start(cuda, "weight gradient",
        product.a.dtype == DType::bf16 ? weight_gradient<DType::bf16, Columns>
                                       : weight_gradient<DType::fp16, Columns>,
        {static_cast<unsigned>(blocks.count() * splits), kMatmulThreads, sizeof(Shared<Columns>),
         static_cast<unsigned>(splits)},
        problem);
}

}  // namespace

bool can_run(const Cuda& cuda, const WeightGradient& args) {
  const MatmulShape& s = args.product.shape;
  return can_pipeline(cuda, args.product) && s.transpose_a && !s.transpose_b;
}

bool is_faster(const Cuda& /*cuda*/, const WeightGradient& args) {
  return describe(args).flops < 1e9 * knob("WGF", 30);
}

void run(const Cuda& cuda, const WeightGradient& args) {
  const int columns = args.columns > 0 ? args.columns : knob("WCOL", 128);
  if (columns == 64) return start_blocks<64>(cuda, args);
  if (columns == 128) return start_blocks<128>(cuda, args);
  start_blocks<256>(cuda, args);
}

}  // namespace hs::kernels
