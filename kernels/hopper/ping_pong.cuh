// A linear layer with an epilogue. Two teams of two warpgroups take turns, each with 128 x 128 sums
// of its own: while one has the tensor cores, the other runs its epilogue. That hides the
// epilogue's waits for memory, but its instructions still slow the tensor cores, so each one
// counts.
//
// An epilogue is for a warpgroup's 64 rows. It has `Args`, and `kWeights` to say how the second
// factor is stored. It is made before the products, so that it can send for what it will read, and
// `finish(sums, scratch)` comes after them. If that takes a `scale` too, it applies the scales of
// FP8 factors itself.
#pragma once

#include <algorithm>

#include "kernels/hopper/pipeline.cuh"

namespace hs::kernels::hopper {

inline constexpr int kPieceColumns = 2 * kTile;
inline constexpr int kPingPongCluster = 2;
inline constexpr int kTeams = 2;
inline constexpr int kTeamWarpgroups = kBlockRows / kTile;
inline constexpr int kConsumers = kTeams * kTeamWarpgroups;
/// One thread loads. It has a whole warpgroup, so that this can hand its registers to the others.
inline constexpr int kPingPongThreads = (kConsumers + 1) * kWarpgroup;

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
        rows_(tile.column + EpiloguePacks::column() < result.n
                  ? result.m - tile.row - EpiloguePacks::row(0)
                  : 0),
        first_(int64_t{tile.row + EpiloguePacks::row(0)} * stride_ + tile.column +
               EpiloguePacks::column()) {}

  __device__ bool has(int i) const { return 4 * i < rows_; }
  __device__ int64_t index(int i) const { return first_ + int64_t{4 * i} * stride_; }

  __device__ void store(void* to, int i, uint4 pack) const {
    if (has(i)) store_pack(static_cast<uint16_t*>(to) + index(i), pack);
  }

  /// Unless `to` is null.
  __device__ void store(void* to, const Halves& halves, Tile& scratch) const {
    if (!to) return;
    const EpiloguePacks packs{halves, scratch};
    uint4 held[EpiloguePacks::kPacks];
#pragma unroll
    for (int i = 0; i < EpiloguePacks::kPacks; ++i) held[i] = packs[i];
#pragma unroll
    for (int i = 0; i < EpiloguePacks::kPacks; ++i) store(to, i, held[i]);
  }

  __device__ uint4 fetch(const void* from, int i) const {
    if (!has(i)) return {};
    return *reinterpret_cast<const uint4*>(static_cast<const uint16_t*>(from) + index(i));
  }

 private:
  int stride_;
  int rows_;  // from the thread's first on
  int64_t first_;
};

template <DType Type>
__device__ uint4 narrow(const cuda::Pack& pack) {
  const cuda::RawPack raw = cuda::repack(pack, Type);
  return {raw.words[0], raw.words[1], raw.words[2], raw.words[3]};
}

/// Sends for an epilogue's place in a matrix of the result's size, a cache line to a thread.
__device__ inline void prefetch_place(const void* matrix, const Pieces& result, Corner corner) {
  const auto thread = static_cast<int>(threadIdx.x % kWarpgroup);
  const int row = corner.row + thread / 2;
  const int column = corner.column + thread % 2 * kTile;
  if (row >= result.m || column >= result.n) return;
  asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const uint16_t*>(matrix) +
                                                int64_t{row} * result.n + column));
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

__device__ inline void await_turn(int team) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + team), "n"(kConsumers * kWarpgroup) : "memory");
}

__device__ inline void give_turn(int team) {
  asm volatile("bar.arrive %0, %1;" ::"r"(1 + team), "n"(kConsumers * kWarpgroup) : "memory");
}

struct PingPongShared {
  using Stages = Ring<kPieceColumns, 6, kPingPongCluster>;

  Stages ring;
  Tile scratch[kConsumers];
  Stages::Barriers barriers;
};

/// TMA and the stages take a pair of FP8 values for one half.
inline Matmul in_pairs(Matmul product) {
  product.shape.k /= 2;
  return product;
}

struct PingPongProduct {
  explicit PingPongProduct(const Matmul& product)
      : factors(map_factors(product)),
        pieces(product.shape, kPingPongCluster * kBlockRows, kPieceColumns) {}

  template <class Args>
  PingPongProduct(const Matmul& product, const InFp8<Args>& fp8)
      : PingPongProduct(in_pairs(product)) {
    scales[0] = fp8.a_scale;
    scales[1] = fp8.b_scale;
  }

  /// Makes a piece 64 columns of the result's left half, and the same 64 of its right half.
  void pair_halves() {
    pieces = {
        {.m = pieces.m, .n = pieces.n / 2, .k = pieces.depth * kTile}, pieces.size.row, kTile};
    factors.tile_step = pieces.n;
  }

  Factors factors;
  Pieces pieces;  // one for a cluster at a time
  /// If not null, the kernel does nothing where this is 0.
  const int32_t* is_wanted = nullptr;
  const float* scales[2]{};  // of FP8 factors
};

template <bool IsScaled, class Epilogue>
__device__ __forceinline__ void finish_scaled(Epilogue& epilogue, PieceSums& sums, Tile& scratch,
                                              float scale) {
  if constexpr (requires { epilogue.finish(sums, scratch, scale); }) {
    epilogue.finish(sums, scratch, scale);
  } else {
#pragma unroll
    for (int i = 0; IsScaled && i < PieceSums::kSize; ++i) sums[i] *= scale;
    epilogue.finish(sums, scratch);
  }
}

/// `Type` is the factors' half type, or the Fp8Format of the first.
template <auto Type, class Epilogue>
__global__ void __launch_bounds__(kPingPongThreads, 1)
    ping_pong(const __grid_constant__ PingPongProduct p,
              const __grid_constant__ typename Epilogue::Args args) {
  constexpr Sum kWeights = Epilogue::kWeights;
  constexpr bool kIsFp8 = std::is_same_v<decltype(Type), Fp8Format>;
  auto& shared = shared_as<PingPongShared>();
  Pipeline<PingPongShared::Stages, Sum::along, kWeights> pipeline{p.factors, shared.ring,
                                                                  shared.barriers, kTeamWarpgroups};
  if (p.is_wanted && *p.is_wanted == 0) return;
  const auto first = static_cast<int>(blockIdx.x / kPingPongCluster);
  const auto clusters = static_cast<int>(gridDim.x / kPingPongCluster);
  const auto corner_of = [&](int piece) {
    const Corner corner = p.pieces.corner(piece);
    return Corner{corner.row + static_cast<int>(blockIdx.x % kPingPongCluster) * kBlockRows,
                  corner.column};
  };

  const int group = own_warpgroup();
  if (group < kConsumers) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 112;");
    const int team = group / kTeamWarpgroups;
    const int down = group % kTeamWarpgroups;
    pipeline.skip(team * p.pieces.depth);
    for (int piece = first + team * clusters; piece < p.pieces.count();
         piece += kTeams * clusters) {
      const Corner corner = corner_of(piece);
      Epilogue epilogue{args, p.pieces, {corner.row + down * kTile, corner.column}};
      const float scale = kIsFp8 ? *p.scales[0] * *p.scales[1] : 1;
      PieceSums sums{};
      if (piece != first) await_turn(team);
      wgmma_fence(sums);
      pipeline.multiply(p.pieces.depth, [&](const Tile* a, uint64_t b, int step) {
        multiply_step<Type, Sum::along, kWeights>(sums, locate<Sum::along>(a + down, step), b);
      });
      if (piece + clusters < p.pieces.count()) give_turn(1 - team);
      pipeline.finish(sums);
      pipeline.skip(p.pieces.depth);
      finish_scaled<kIsFp8>(epilogue, sums, shared.scratch[group], scale);
    }
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    const bool loads = threadIdx.x % kWarpgroup == 0;
    for (int piece = first; loads && piece < p.pieces.count(); piece += clusters) {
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

  /// Of the left or the right 64 columns.
  __device__ TilePacks packs(int across, int parts = 1) const {
    return {result, {corner.row, corner.column + across * kTile}, parts};
  }

  const Args& args;
  const Pieces& result;
  Corner corner;
};

}  // namespace hs::kernels::hopper
