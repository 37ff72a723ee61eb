// The main loop of a matmul. A block computes 128 x Columns sums: one warp keeps the copy engine
// filling a ring of stages, and two warpgroups multiply 64 rows each. Up to 128 columns, two blocks
// share a multiprocessor, so that one multiplies while the other starts or finishes.
#pragma once

#include "kernels/hopper/tensor_cores.cuh"
#include "kernels/matmul.h"

namespace hs::kernels::hopper {

inline constexpr int kBlockRows = 2 * kTile;
inline constexpr int kMultiplyingThreads = 2 * kWarpgroup;
inline constexpr int kMatmulThreads = kMultiplyingThreads + cuda::kWarp;

HS_HOST_DEVICE constexpr int resident_blocks(int columns) { return columns <= 128 ? 2 : 1; }

struct Factors {
  CUtensorMap a;
  CUtensorMap b;
};

/// Whether the pipeline can read the factors of `product`, and whole packs of its result be
/// written.
inline bool can_pipeline(const Cuda& cuda, const Matmul& product) {
  const MatmulShape& s = product.shape;
  const auto mappable = [](const void* data, int64_t rows, int64_t columns, bool transposed) {
    return transposed ? can_map(data, columns, rows) : can_map(data, rows, columns);
  };
  return cuda.is_hopper && is_half(product.a.dtype) && s.batches == 1 &&
         mappable(product.a.data, s.m, s.k, s.transpose_a) &&
         mappable(product.b.data, s.k, s.n, s.transpose_b) && can_map(product.c.data, s.m, s.n);
}

inline Factors map_factors(const Matmul& product) {
  const MatmulShape& s = product.shape;
  return {
      s.transpose_a ? map_tiles(product.a.data, s.k, s.m) : map_tiles(product.a.data, s.m, s.k),
      s.transpose_b ? map_tiles(product.b.data, s.n, s.k) : map_tiles(product.b.data, s.k, s.n)};
}

/// Where a block's sums begin in the result.
struct Corner {
  int row;
  int column;
};

/// Cuts a result into blocks. Those that run together share all of the smaller factor, from cache.
class Blocks {
 public:
  Blocks(const MatmulShape& s, int columns)
      : down_(static_cast<int>(ceil_div(s.m, kBlockRows))),
        across_(static_cast<int>(ceil_div(s.n, columns))),
        columns_(columns),
        rows_first_(s.m < s.n) {}

  HS_HOST_DEVICE int count() const { return down_ * across_; }

  __device__ Corner corner(int index) const {
    if (rows_first_) return {index % down_ * kBlockRows, index / down_ * columns_};
    return {index / across_ * kBlockRows, index % across_ * columns_};
  }

 private:
  int down_;
  int across_;
  int columns_;
  bool rows_first_;
};

template <int Columns>
struct Stages {
  static constexpr int kCount = Columns == 128 ? 3 : 4;

  struct Stage {
    Tile a[2];
    Tile b[Columns / kTile];
  };

  Stage ring[kCount];
};

struct StageBarriers {
  Barrier filled[4];
  Barrier emptied[4];
};

/// Each thread has one, and counts the stages that it has been through.
template <DType Type, int Columns, Sum A, Sum B>
class Pipeline {
 public:
  /// The whole block must call it. It returns once earlier kernels are done.
  __device__ Pipeline(const Factors& factors, Stages<Columns>& stages, StageBarriers& barriers)
      : factors_(factors), stages_(stages), barriers_(barriers) {
    if (loads()) {
      prefetch(factors.a);
      prefetch(factors.b);
      for (Barrier& barrier : barriers.filled) barrier.init(1);
      for (Barrier& barrier : barriers.emptied) barrier.init(kMultiplyingThreads / cuda::kWarp);
      publish_shared();
    }
    __syncthreads();
    cuda::await_earlier_kernels();
  }

  __device__ static bool multiplies() { return threadIdx.x < kMultiplyingThreads; }
  __device__ static bool loads() { return threadIdx.x == kMultiplyingThreads; }
  __device__ static int warpgroup() {
    return __shfl_sync(0xFFFFFFFF, static_cast<int>(threadIdx.x) / kWarpgroup, 0);
  }

  /// The factors of the block at `corner`, from tile `first` to tile `end` along k.
  __device__ void load(Corner corner, int first, int end) {
    for (int tile = first; tile < end; ++tile, advance()) {
      auto& stage = stages_.ring[slot_];
      Barrier& filled = barriers_.filled[slot_];
      barriers_.emptied[slot_].wait(round_ - 1);
      filled.arrive_and_expect(sizeof stage);
      load_factor<A>(stage.a, filled, factors_.a, corner.row, tile * kTile);
      load_factor<B>(stage.b, filled, factors_.b, corner.column, tile * kTile);
    }
  }

  /// Adds the products of the next `tiles` stages, at least one, to `sums`. `also(a)` may start
  /// another product with the same 16 terms of `a`.
  template <class Also>
  __device__ void multiply(Fragment<Columns>& sums, int tiles, const Also& also) {
    const int group = warpgroup();
    int previous = -1;
    pin(sums);
    // With a path round the loop, the assembler would make every product wait for the last.
    do {
      const auto& stage = stages_.ring[slot_];
      barriers_.filled[slot_].wait(round_);
      begin_products(sums);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const uint64_t a = locate<A>(stage.a + group, step);
        multiply_step<Type, A, B>(sums, a, locate<B>(stage.b, step));
        also(a);
      }
      end_products();
      await_products<1>(sums);
      release(previous);
      previous = slot_;
      advance();
    } while (--tiles > 0);
    await_products(sums);
    release(previous);
  }

 private:
  template <Sum Direction, int Count>
  __device__ static void load_factor(Tile (&tiles)[Count], Barrier& filled, const CUtensorMap& map,
                                     int first, int k) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const int at = first + i * kTile;
      load_tile(tiles[i], filled, map, Direction == Sum::along ? at : k,
                Direction == Sum::along ? k : at);
    }
  }

  __device__ void release(int slot) {
    if (slot >= 0 && threadIdx.x % cuda::kWarp == 0) barriers_.emptied[slot].arrive();
  }

  __device__ void advance() {
    if (++slot_ < Stages<Columns>::kCount) return;
    slot_ = 0;
    ++round_;
  }

  const Factors& factors_;
  Stages<Columns>& stages_;
  StageBarriers& barriers_;
  int slot_ = 0;
  int round_ = 0;
};

}  // namespace hs::kernels::hopper
