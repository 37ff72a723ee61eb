// The two warpgroups take turns, each with 128 x 128 sums of its own: while one has the tensor
// cores, the other works out its activations and writes them.
#include <algorithm>

#include "kernels/cuda/nonlinearities.cuh"
#include "kernels/fused_matmul.h"
#include "kernels/hopper/pipeline.cuh"

namespace hs::kernels {

using namespace cuda;
using namespace hopper;

namespace {

constexpr int kColumns = 2 * kTile;
constexpr int kClusterSize = 2;

using Stages = Ring<kColumns, 6, kClusterSize>;
using Sums = Fragment<kColumns>;

struct Problem {
  Factors factors;
  Pieces pieces;  // one for a cluster at a time
  const uint32_t* bias_pairs;
  void* c;
  void* slope;
};

struct Shared {
  Stages ring;
  Tile scratch[2];
  Stages::Barriers barriers;
};

/// Where a thread's packs of one tile lie in the result.
class Packs {
 public:
  __device__ Packs(const Pieces& result, Corner tile)
      : width_(result.n),
        rows_(tile.column + EpiloguePacks::column() < result.n ? result.m - tile.row : 0),
        first_(int64_t{tile.row + EpiloguePacks::row(0)} * result.n + tile.column +
               EpiloguePacks::column()) {}

  __device__ int count(int i) const { return EpiloguePacks::row(i) < rows_ ? kPack : 0; }
  __device__ int64_t index(int i) const { return first_ + int64_t{4} * i * width_; }

 private:
  int width_;
  int rows_;
  int64_t first_;
};

template <DType Type>
__device__ Pack widen(uint4 pack) {
  return unpack({{pack.x, pack.y, pack.z, pack.w}}, Type);
}

template <DType Type, class F>
class Forward {
 public:
  static constexpr Sum kWeights = Sum::along;

  /// Each lane fetches one pair of each tile's biases, well before they are needed.
  __device__ Forward(const Problem& p, Corner corner) : p_(p), corner_(corner) {
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      const int column = corner.column + tile * kTile + 2 * static_cast<int>(threadIdx.x % kWarp);
      biases_[tile] = p.bias_pairs && column < p.pieces.n ? p.bias_pairs[column / 2] : 0;
    }
  }

  __device__ void finish(Sums& sums, int down, int across, Tile& scratch) const {
#pragma unroll
    for (int i = 0; i < kTile / 2; i += 4) {
      const Pack bias =
          unpack({{__shfl_sync(0xFFFFFFFF, biases_[across], Sums::column(i) / 2)}}, Type);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[across * kTile / 2 + i + j] += bias[j % 2];
    }
    const EpiloguePacks products{narrow<Type>(sums, across), scratch};
    const Packs packs{p_.pieces, {corner_.row + down * kTile, corner_.column + across * kTile}};
#pragma unroll 2
    for (int i = 0; i < EpiloguePacks::kPacks; ++i) {
      Pack values = widen<Type>(products[i]);
      Pack slopes;
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        const Tangent tangent = F::at(values[j]);
        values[j] = tangent.value;
        slopes[j] = tangent.slope;
      }
      store<WholePacksOf<Type>>({p_.c}, packs.index(i), packs.count(i), values);
      store<WholePacksOf<Type>>({p_.slope}, packs.index(i), packs.count(i), slopes);
    }
  }

 private:
  const Problem& p_;
  Corner corner_;
  uint32_t biases_[2];
};

template <DType Type>
class Backward {
 public:
  static constexpr Sum kWeights = Sum::down;

  /// Each thread sends for one row of slopes.
  __device__ Backward(const Problem& p, Corner corner) : p_(p), corner_(corner) {
    const int row = corner.row + static_cast<int>(threadIdx.x % kWarpgroup);
    if (row >= p.pieces.m) return;
    prefetch_bytes(
        static_cast<const uint16_t*>(p.slope) + int64_t{row} * p.pieces.n + corner.column,
        2 * min(kColumns, p.pieces.n - corner.column));
  }

  __device__ void finish(const Sums& sums, int down, int across, Tile& scratch) const {
    const Packs packs{p_.pieces, {corner_.row + down * kTile, corner_.column + across * kTile}};
    RawPack slopes[EpiloguePacks::kPacks];
#pragma unroll
    for (int i = 0; i < EpiloguePacks::kPacks; ++i) {
      slopes[i] = fetch<WholePacksOf<Type>>({p_.slope}, packs.index(i), packs.count(i));
    }
    const EpiloguePacks products{narrow<Type>(sums, across), scratch};
#pragma unroll
    for (int i = 0; i < EpiloguePacks::kPacks; ++i) {
      store<WholePacksOf<Type>>({p_.c}, packs.index(i), packs.count(i),
                                widen<Type>(products[i]) * unpack(slopes[i], Type));
    }
  }

 private:
  const Problem& p_;
  Corner corner_;
};

__device__ void await_turn(int warpgroup) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup), "n"(kConsumerThreads) : "memory");
}

__device__ void give_turn(int warpgroup) {
  asm volatile("bar.arrive %0, %1;" ::"r"(1 + warpgroup), "n"(kConsumerThreads) : "memory");
}

template <DType Type, class Epilogue>
__global__ void __launch_bounds__(kMatmulThreads, 1)
    activated_linear(const __grid_constant__ Problem p) {
  constexpr Sum kWeights = Epilogue::kWeights;
  auto& shared = shared_as<Shared>();
  Pipeline<Type, Stages, Sum::along, kWeights> pipeline{p.factors, shared.ring, shared.barriers, 1};
  const auto first = static_cast<int>(blockIdx.x / kClusterSize);
  const auto clusters = static_cast<int>(gridDim.x / kClusterSize);
  const auto corner_of = [&](int piece) {
    const Corner corner = p.pieces.corner(piece);
    return Corner{corner.row + static_cast<int>(blockIdx.x % kClusterSize) * kBlockRows,
                  corner.column};
  };

  if (is_consumer()) {
    const int group = own_warpgroup();
    pipeline.skip(group * p.pieces.depth);
    for (int piece = first + group * clusters; piece < p.pieces.count(); piece += 2 * clusters) {
      const Epilogue epilogue{p, corner_of(piece)};
      Sums upper{};
      Sums lower{};
      if (piece != first) await_turn(group);
      wgmma_fence(upper, lower);
      pipeline.multiply(p.pieces.depth, [&](const Tile* a, uint64_t b, int step) {
        multiply_step<Type, Sum::along, kWeights>(upper, locate<Sum::along>(a, step), b);
        multiply_step<Type, Sum::along, kWeights>(lower, locate<Sum::along>(a + 1, step), b);
      });
      if (piece + clusters < p.pieces.count()) give_turn(1 - group);
      pipeline.finish(upper, lower);
      pipeline.skip(p.pieces.depth);
#pragma unroll
      for (int tile = 0; tile < 4; ++tile) {
        epilogue.finish(tile < 2 ? upper : lower, tile / 2, tile % 2, shared.scratch[group]);
      }
    }
  } else if (is_producer()) {
    for (int piece = first; piece < p.pieces.count(); piece += clusters) {
      pipeline.load(corner_of(piece), p.pieces.depth);
    }
  }
  leave_cluster();
}

void start_clusters(const Cuda& cuda, void (*kernel)(Problem), const Matmul& product,
                    const void* slope) {
  const Problem problem{.factors = map_factors(product),
                        .pieces = {product.shape, kClusterSize * kBlockRows, kColumns},
                        .bias_pairs = static_cast<const uint32_t*>(product.bias.data),
                        .c = product.c.data,
                        .slope = const_cast<void*>(slope)};
  const auto clusters =
      static_cast<unsigned>(std::min(problem.pieces.count(), cuda.multiprocessors / kClusterSize));
  start(cuda, "activated linear", kernel,
        {clusters * kClusterSize, kMatmulThreads, sizeof(Shared), kClusterSize}, problem);
}

template <DType Type>
auto forward_kernel(Nonlinearity f) {
  if (f == Nonlinearity::relu) return activated_linear<Type, Forward<Type, Relu>>;
  if (f == Nonlinearity::gelu) return activated_linear<Type, Forward<Type, Gelu>>;
  return activated_linear<Type, Forward<Type, GeluTanh>>;
}

bool overwrites_halves(const Cuda& cuda, const Matmul& product) {
  return can_pipeline(cuda, product) && !product.shape.transpose_a && !product.c.accumulate &&
         product.c.dtype == product.a.dtype;
}

}  // namespace

bool can_run(const Cuda& cuda, const ActivatedLinear& args) {
  const Matmul& product = args.product;
  return overwrites_halves(cuda, product) && product.shape.transpose_b &&
         can_map(product.bias.data, 1, product.shape.n);
}

bool can_run(const Cuda& cuda, const ActivatedLinearBackward& args) {
  return overwrites_halves(cuda, args.product) && !args.product.shape.transpose_b;
}

void run(const Cuda& cuda, const ActivatedLinear& args) {
  using enum DType;
  start_clusters(
      cuda,
      args.product.a.dtype == bf16 ? forward_kernel<bf16>(args.f) : forward_kernel<fp16>(args.f),
      args.product, args.slope.data);
}

void run(const Cuda& cuda, const ActivatedLinearBackward& args) {
  using enum DType;
  start_clusters(cuda,
                 args.product.a.dtype == bf16 ? activated_linear<bf16, Backward<bf16>>
                                              : activated_linear<fp16, Backward<fp16>>,
                 args.product, args.slope.data);
}

}  // namespace hs::kernels
