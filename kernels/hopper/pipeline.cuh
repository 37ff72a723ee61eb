// The main loop of a matmul. A producer keeps TMA filling a ring of stages, each 64 terms deep,
// and the consumers multiply what arrives.
#pragma once

#include "kernels/cuda/bands.cuh"
#include "kernels/hopper/tensor_cores.cuh"
#include "kernels/matmul.h"

namespace hs::kernels::hopper {

using cuda::Corner;

inline constexpr int kBlockRows = 2 * kTile;

struct Factors {
  CUtensorMap a;
  CUtensorMap b;
  /// From one of a block's tiles of columns to the next.
  int tile_step = kTile;
};

/// Whether the pipeline can read the factors of `product`, and whole packs of its result be
/// written.
inline bool can_pipeline(const Matmul& product) {
  const MatmulShape& s = product.shape;
  const auto mappable = [](const void* data, int64_t rows, int64_t columns, bool transposed) {
    return transposed ? can_map(data, columns, rows) : can_map(data, rows, columns);
  };
  return is_half(product.a.dtype) && s.batches == 1 && s.m * s.n * s.k > 0 &&
         mappable(product.a.data, s.m, s.k, s.transpose_a) &&
         mappable(product.b.data, s.k, s.n, s.transpose_b) && can_map(product.c.data, s.m, s.n);
}

inline Factors map_factors(const Matmul& product) {
  const MatmulShape& s = product.shape;
  return {
      s.transpose_a ? map_tiles(product.a.data, s.k, s.m) : map_tiles(product.a.data, s.m, s.k),
      s.transpose_b ? map_tiles(product.b.data, s.n, s.k) : map_tiles(product.b.data, s.k, s.n)};
}

/// Cuts a result into tiles. Those in work together lie side by side, so that they write long runs
/// of memory. They go down a band of columns, whose part of the second factor stays in the L2
/// cache.
struct TileScheduler {
  TileScheduler() = default;
  TileScheduler(const MatmulShape& s, int tile_rows, int tile_columns)
      : m(static_cast<int>(s.m)),
        n(static_cast<int>(s.n)),
        depth(static_cast<int>(ceil_div(s.k, kTile))),
        size{tile_rows, tile_columns} {
    constexpr int64_t kBandBytes = 10 << 20;
    constexpr int64_t kNarrowestBand = 8;
    const int64_t tile_bytes = 2 * s.k * std::max(tile_columns, 2 * kTile);
    const int64_t across = ceil_div(s.n, tile_columns);
    const int64_t bands = ceil_div(across, std::max(kBandBytes / tile_bytes, kNarrowestBand));
    order = {ceil_div(s.m, tile_rows), across, ceil_div(across, bands)};
  }

  HS_HOST_DEVICE int down() const { return order.rows(); }
  HS_HOST_DEVICE int across() const { return order.columns(); }
  HS_HOST_DEVICE int count() const { return order.count(); }

  __device__ Corner corner(int index) const {
    const Corner tile = order.cell(index);
    return {tile.row * size.row, tile.column * size.column};
  }

  int m = 0;
  int n = 0;
  int depth = 0;  // in stages
  Corner size{};
  cuda::Bands order;
};

/// For blocks of 128 x Columns. `ClusterSize` blocks, one above the other, form a cluster; each
/// loads a share of the second factor for them all, since the L2 cache could not feed them one by
/// one.
template <int Columns, int Count, int ClusterSize>
struct Ring {
  static constexpr int kColumns = Columns;
  static constexpr int kCount = Count;
  static constexpr int kClusterSize = ClusterSize;

  struct Stage {
    Tile a[2];
    Tile b[Columns / kTile];
  };

  struct Barriers {
    Barrier filled[Count];
    Barrier emptied[Count];
  };

  Stage stages[Count];
};

/// Each thread has one, and counts the stages that it has been through.
template <class Ring, Major A>
class Pipeline {
 public:
  /// For stages that are read by `warpgroups`. The whole block must call it, and it returns once
  /// earlier kernels are done.
  __device__ Pipeline(const Factors& factors, Ring& ring, Ring::Barriers& barriers, int warpgroups)
      : ring_(ring), barriers_(barriers) {
    if (threadIdx.x == 0) {
      prefetch(factors.a);
      prefetch(factors.b);
      for (Barrier& barrier : barriers.filled) barrier.init(1);
      for (Barrier& barrier : barriers.emptied) barrier.init(4 * warpgroups * Ring::kClusterSize);
      fence_async_proxy();
    }
    Ring::kClusterSize > 1 ? sync_cluster() : __syncthreads();
    cuda::await_earlier_kernels();
  }

  /// The factors of the block at `corner`.
  template <Major B, int Unroll = 4>
  __device__ void load(const Factors& factors, Corner corner, int depth) {
    constexpr int kShare = Ring::kColumns / kTile / Ring::kClusterSize;
    const int first = static_cast<int>(blockIdx.x % Ring::kClusterSize) * kShare;
#pragma unroll Unroll
    for (int k = 0; k < depth * kTile; k += kTile, advance()) {
      auto& stage = ring_.stages[slot_];
      Barrier& filled = barriers_.filled[slot_];
      barriers_.emptied[slot_].wait(phase_ - 1);
      filled.arrive_and_expect(sizeof stage);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const Corner at = place<A>(corner.row + i * kTile, k);
        load_tile(stage.a[i], filled, factors.a, at.row, at.column);
      }
#pragma unroll
      for (int i = 0; i < kShare; ++i) {
        const Corner at = place<B>(corner.column + (first + i) * factors.tile_step, k);
        load_tile<Ring::kClusterSize>(stage.b[first + i], filled, factors.b, at.row, at.column);
      }
    }
  }

  /// The producer's last call, since a block must outlast the releases that its neighbours send it.
  /// A cluster barrier would not do without a fence: it can overtake them.
  __device__ void await_releases() {
    if constexpr (Ring::kClusterSize > 1) {
#pragma unroll 1
      for (int i = 0; i < Ring::kCount; ++i, advance()) barriers_.emptied[slot_].wait(phase_ - 1);
    }
  }

  /// Calls `products(a, b, step)` for each 16 terms of the next `depth` stages, at least one, where
  /// `a` is a stage's two tiles and `b` is located. The last products are left running.
  template <Major B, class Products>
  __device__ void multiply(int depth, const Products& products) {
    running_ = -1;
#pragma unroll 1
    do {
      const auto& stage = ring_.stages[slot_];
      barriers_.filled[slot_].wait(phase_);
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) products(stage.a, locate<B>(stage.b, step), step);
      wgmma_commit();
      wgmma_wait<1>();
      release();
      running_ = slot_;
      advance();
    } while (--depth > 0);
  }

  template <class... Registers>
  __device__ void finish(Registers&... sums) {
    wgmma_wait(sums...);
    release();
  }

  __device__ void skip(int stages) {
    slot_ += stages;
    phase_ += slot_ / Ring::kCount;
    slot_ %= Ring::kCount;
  }

 private:
  __device__ void advance() {
    if (++slot_ < Ring::kCount) return;
    slot_ = 0;
    ++phase_;
  }

  template <Major Layout>
  __device__ static Corner place(int at, int k) {
    return Layout == Major::k ? Corner{at, k} : Corner{k, at};
  }

  __device__ void release() {
    const auto lane = static_cast<int>(threadIdx.x % cuda::kWarp);
    if (running_ < 0 || lane >= Ring::kClusterSize) return;
    Barrier& emptied = barriers_.emptied[running_];
    Ring::kClusterSize > 1 ? emptied.arrive_in_block(lane) : emptied.arrive();
  }

  Ring& ring_;
  Ring::Barriers& barriers_;
  int slot_ = 0;
  int phase_ = 0;
  int running_ = -1;
};

}  // namespace hs::kernels::hopper
