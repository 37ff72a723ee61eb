// A linear layer with an epilogue. The two warpgroups take turns, each with 128 x 128 sums of its
// own: while one has the tensor cores, the other runs its epilogue.
//
// An epilogue has `Args`, and `kWeights` to say how the second factor is stored. It is made from
// them before the products, so that it can send for what it will read. Then `finish(sums, down,
// scratch)` gets the upper and the lower 64 rows.
#pragma once

#include <algorithm>

#include "kernels/hopper/pipeline.cuh"

namespace hs::kernels::hopper {

inline constexpr int kPieceColumns = 2 * kTile;
inline constexpr int kPingPongCluster = 2;
/// One thread loads. It has a whole warpgroup, so that this can hand its registers to the others.
inline constexpr int kPingPongThreads = kConsumerThreads + kWarpgroup;

using PieceSums = Fragment<kPieceColumns>;

inline bool overwrites_halves(const Cuda& cuda, const Matmul& product) {
  return can_pipeline(cuda, product) && !product.shape.transpose_a && !product.c.accumulate &&
         product.c.dtype == product.a.dtype;
}

/// Whether it is a forward pass that the kernel takes.
inline bool is_plain_linear(const Cuda& cuda, const Matmul& product) {
  return overwrites_halves(cuda, product) && product.shape.transpose_b &&
         can_map(product.bias.data, 1, product.shape.n);
}

/// Where a thread's packs of one tile lie in a matrix of the result's size, or in the left part of
/// a matrix `parts` times as wide.
class TilePacks {
 public:
  __device__ TilePacks(const Pieces& result, Corner tile, int parts = 1)
      : stride_(result.n * parts),
        rows_(tile.column + EpiloguePacks::column() < result.n ? result.m - tile.row : 0),
        first_(int64_t{tile.row + EpiloguePacks::row(0)} * stride_ + tile.column +
               EpiloguePacks::column()) {}

  __device__ int count(int i) const { return EpiloguePacks::row(i) < rows_ ? cuda::kPack : 0; }
  __device__ int64_t index(int i) const { return first_ + int64_t{4} * i * stride_; }

  /// Unless `to` is null.
  __device__ void store(void* to, const Halves& halves, Tile& scratch) const {
    if (!to) return;
    const EpiloguePacks packs{halves, scratch};
#pragma unroll
    for (int i = 0; i < EpiloguePacks::kPacks; ++i) {
      if (count(i) > 0) *reinterpret_cast<uint4*>(static_cast<uint16_t*>(to) + index(i)) = packs[i];
    }
  }

  __device__ uint4 fetch(const void* from, int i) const {
    if (count(i) == 0) return {};
    return *reinterpret_cast<const uint4*>(static_cast<const uint16_t*>(from) + index(i));
  }

 private:
  int stride_;
  int rows_;
  int64_t first_;
};

template <DType Type>
__device__ cuda::Pack widen(uint4 pack) {
  return cuda::unpack({{pack.x, pack.y, pack.z, pack.w}}, Type);
}

/// Each thread sends for one row of the piece at `corner`, in a matrix of the result's size.
__device__ inline void prefetch_piece(const void* matrix, const Pieces& result, Corner corner) {
  const int row = corner.row + static_cast<int>(threadIdx.x % kWarpgroup);
  if (row >= result.m) return;
  prefetch_bytes(static_cast<const uint16_t*>(matrix) + int64_t{row} * result.n + corner.column,
                 2 * min(kPieceColumns, result.n - corner.column));
}

/// The biases of a piece's two tiles of columns. Each lane fetches one pair of each.
class Biases {
 public:
  __device__ Biases(const void* bias, int size, int first_column, int tile_step = kTile)
      : is_present_(bias) {
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      const int column =
          first_column + tile * tile_step + 2 * static_cast<int>(threadIdx.x % cuda::kWarp);
      pairs_[tile] = bias && column < size ? static_cast<const uint32_t*>(bias)[column / 2] : 0;
    }
  }

  template <DType Type>
  __device__ void add_to(PieceSums& sums) const {
    if (!is_present_) return;
#pragma unroll
    for (int i = 0; i < PieceSums::kSize; i += 4) {
      const uint32_t pair =
          __shfl_sync(0xFFFFFFFF, pairs_[i / (kTile / 2)], PieceSums::column(i) % kTile / 2);
      const cuda::Pack bias = cuda::unpack({{pair}}, Type);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i + j] += bias[j % 2];
    }
  }

 private:
  bool is_present_;
  uint32_t pairs_[2];
};

__device__ inline void await_turn(int warpgroup) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup), "n"(kConsumerThreads) : "memory");
}

__device__ inline void give_turn(int warpgroup) {
  asm volatile("bar.arrive %0, %1;" ::"r"(1 + warpgroup), "n"(kConsumerThreads) : "memory");
}

struct PingPongShared {
  using Stages = Ring<kPieceColumns, 6, kPingPongCluster>;

  Stages ring;
  Tile scratch[2];
  Stages::Barriers barriers;
};

struct PingPongProduct {
  explicit PingPongProduct(const Matmul& product)
      : factors(map_factors(product)),
        pieces(product.shape, kPingPongCluster * kBlockRows, kPieceColumns) {}

  Factors factors;
  Pieces pieces;  // one for a cluster at a time
  /// If not null, the kernel does nothing where this is 0.
  const int32_t* is_wanted = nullptr;
};

template <DType Type, class Epilogue>
__global__ void __launch_bounds__(kPingPongThreads, 1)
    ping_pong(const __grid_constant__ PingPongProduct p,
              const __grid_constant__ typename Epilogue::Args args) {
  constexpr Sum kWeights = Epilogue::kWeights;
  auto& shared = shared_as<PingPongShared>();
  Pipeline<Type, PingPongShared::Stages, Sum::along, kWeights> pipeline{p.factors, shared.ring,
                                                                        shared.barriers, 1};
  if (p.is_wanted && *p.is_wanted == 0) return;
  const auto first = static_cast<int>(blockIdx.x / kPingPongCluster);
  const auto clusters = static_cast<int>(gridDim.x / kPingPongCluster);
  const auto corner_of = [&](int piece) {
    const Corner corner = p.pieces.corner(piece);
    return Corner{corner.row + static_cast<int>(blockIdx.x % kPingPongCluster) * kBlockRows,
                  corner.column};
  };

  if (is_consumer()) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    const int group = own_warpgroup();
    pipeline.skip(group * p.pieces.depth);
    for (int piece = first + group * clusters; piece < p.pieces.count(); piece += 2 * clusters) {
      Epilogue epilogue{args, p.pieces, corner_of(piece)};
      PieceSums upper{};
      PieceSums lower{};
      if (piece != first) await_turn(group);
      wgmma_fence(upper, lower);
      pipeline.multiply(p.pieces.depth, [&](const Tile* a, uint64_t b, int step) {
        multiply_step<Type, Sum::along, kWeights>(upper, locate<Sum::along>(a, step), b);
        multiply_step<Type, Sum::along, kWeights>(lower, locate<Sum::along>(a + 1, step), b);
      });
      if (piece + clusters < p.pieces.count()) give_turn(1 - group);
      pipeline.finish(upper, lower);
      pipeline.skip(p.pieces.depth);
      epilogue.finish(upper, 0, shared.scratch[group]);
      epilogue.finish(lower, 1, shared.scratch[group]);
    }
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    for (int piece = first; is_producer() && piece < p.pieces.count(); piece += clusters) {
      pipeline.load(corner_of(piece), p.pieces.depth);
    }
  }
  leave_cluster();
}

template <class Args>
void start_ping_pong(const Cuda& cuda, const char* name, void (*kernel)(PingPongProduct, Args),
                     const PingPongProduct& product, const Args& args) {
  const auto clusters = static_cast<unsigned>(
      std::min(product.pieces.count(), cuda.multiprocessors / kPingPongCluster));
  cuda::start(
      cuda, name, kernel,
      {clusters * kPingPongCluster, kPingPongThreads, sizeof(PingPongShared), kPingPongCluster},
      product, args);
}

/// The kernel of an epilogue that is a template of the half type.
template <template <DType> class Epilogue>
auto ping_pong_for(DType dtype) {
  using enum DType;
  return dtype == bf16 ? ping_pong<bf16, Epilogue<bf16>> : ping_pong<fp16, Epilogue<fp16>>;
}

/// What every epilogue keeps.
template <class Arguments, Sum Weights>
struct EpilogueOf {
  using Args = Arguments;
  static constexpr Sum kWeights = Weights;

  __device__ Corner tile(int down, int across) const {
    return {corner.row + down * kTile, corner.column + across * kTile};
  }

  const Args& args;
  const Pieces& result;
  Corner corner;
};

}  // namespace hs::kernels::hopper
