// A linear layer with an epilogue. Two consumers of two warpgroups take turns, each with a 128 x
// 128 accumulator of its own: while one has the tensor cores, the other runs its epilogue. That
// hides the epilogue's waits for memory, but its instructions still slow the tensor cores, so each
// one counts.
//
// An epilogue is a list of parts, which work on a warpgroup's 64 rows in turn. One with members is
// constructed from (args, tile) before the mainloop, so that it can prefetch, and its `apply(sums,
// args, tile)` comes after it.
#pragma once

#include <algorithm>

#include "kernels/fused_matmul.h"
#include "kernels/hopper/pipeline.cuh"

namespace hs::kernels::hopper {

inline constexpr int kBlockColumns = 2 * kTile;
inline constexpr int kPingPongCluster = 2;
inline constexpr int kConsumers = 2;
inline constexpr int kConsumerWarpgroups = kBlockRows / kTile;
inline constexpr int kMathWarpgroups = kConsumers * kConsumerWarpgroups;
/// One thread is the producer. It has a whole warpgroup, which hands its registers to the others.
inline constexpr int kPingPongThreads = (kMathWarpgroups + 1) * kWarpgroup;

using Accumulator = Fragment<kBlockColumns>;

// A kernel's `Type` is its factors' half type, or the Fp8Format of the first.
template <auto Type>
inline constexpr bool kIsFp8 = std::is_same_v<decltype(Type), Fp8Format>;
/// The type of its bias, its update and its result.
template <auto Type>
inline constexpr DType kHalfOf = kIsFp8<Type> ? DType::bf16 : static_cast<DType>(Type);

/// Returns `choose.operator()<Type>()` for the type of `product`.
template <Pass Which, class Choose>
auto for_type_of(const Matmul& product, const Choose& choose) {
  constexpr Fp8Format kFormat = Which == Pass::forward ? Fp8Format::e4m3 : Fp8Format::e5m2;
  if (product.is_fp8()) return choose.template operator()<kFormat>();
  return product.a.dtype == DType::bf16 ? choose.template operator()<DType::bf16>()
                                        : choose.template operator()<DType::fp16>();
}

inline constexpr const char* kNeedsWholePacks =
    "the fused kernels need widths that are multiples of 8, and aligned tensors";

inline Refusal ping_pong_refusal(const Matmul& product) {
  const MatmulShape& s = product.shape;
  if (!is_half(product.a.dtype) || s.m * s.n * s.k == 0) return "";
  if (!can_pipeline(product) || !can_map(product.bias.data, 1, s.n)) return kNeedsWholePacks;
  return {};
}

/// TMA and the stages take a pair of FP8 values for one half.
inline Matmul in_halves(Matmul product) {
  if (product.is_fp8()) product.shape.k /= 2;
  return product;
}

__device__ inline int own_cluster() { return static_cast<int>(blockIdx.x / kPingPongCluster); }
__device__ inline int clusters() { return static_cast<int>(gridDim.x / kPingPongCluster); }

struct Mainloop {
  explicit Mainloop(const Matmul& product)
      : factors(map_factors(in_halves(product))),
        tiles(in_halves(product).shape, kPingPongCluster * kBlockRows, kBlockColumns),
        scales(product.scales) {}

  /// The update's factors follow the product's through the same ring, as further terms of its sums.
  Mainloop(const AdaptedMatmul& product, Pass pass) : Mainloop(product) {
    const auto [a, b, rank] = product.update;
    if (rank == 0) return;
    const MatmulShape& s = product.shape;
    update = map_factors({{1, s.m, s.n, rank, false, pass == Pass::forward}, a, b});
    update_depth = static_cast<int>(ceil_div(rank, kTile));
    depth += update_depth;
  }

  /// Makes a tile 64 columns of the result's left half, and the same 64 of its right half.
  void pair_halves() {
    tiles = {{.m = tiles.m, .n = tiles.n / 2, .k = tiles.depth * kTile}, tiles.size.row, kTile};
    factors.tile_step = update.tile_step = tiles.n;
  }

  /// Of this block's part of a cluster's tile.
  __device__ Corner corner(int index) const {
    const Corner whole = tiles.corner(index);
    return {whole.row + static_cast<int>(blockIdx.x % kPingPongCluster) * kBlockRows, whole.column};
  }

  Factors factors;
  Factors update{};
  TileScheduler tiles;  // one for a cluster at a time
  /// In stages: the whole loop, and the update's part of it.
  int depth = tiles.depth;
  int update_depth = 0;
  Fp8Scales scales;
  /// If not null, the kernel does nothing where this is 0.
  const int32_t* is_wanted = nullptr;
};

/// A warpgroup's part of the result.
struct OutputTile {
  __device__ int rows_of_result() const { return mainloop.tiles.m; }
  __device__ int columns_of_result() const { return mainloop.tiles.n; }

  const Mainloop& mainloop;
  Corner corner;
  Tile& scratch;
  /// What the sums of FP8 factors are yet to be multiplied by.
  float scale;
};

/// A part that prefetches nothing needs no constructor.
template <class Part, class Args>
__device__ Part make_part(const Args& args, const OutputTile& tile) {
  if constexpr (std::is_empty_v<Part>) {
    return {};
  } else {
    return {args, tile};
  }
}

template <class... Parts>
struct Epilogue : Parts... {
  template <class Args>
  __device__ __forceinline__ void apply(Accumulator& sums, const Args& args,
                                        const OutputTile& tile) {
    (Parts::apply(sums, args, tile), ...);
  }
};

// A named barrier for each consumer says when it may use the tensor cores.
__device__ inline void wait_for_tensor_cores(int consumer) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + consumer), "n"(kMathWarpgroups * kWarpgroup)
               : "memory");
}

__device__ inline void release_tensor_cores(int consumer) {
  asm volatile("bar.arrive %0, %1;" ::"r"(2 - consumer), "n"(kMathWarpgroups * kWarpgroup)
               : "memory");
}

struct PingPongShared {
  using Stages = Ring<kBlockColumns, 6, kPingPongCluster>;

  Stages ring;
  Tile scratch[kMathWarpgroups];
  Stages::Barriers barriers;
};

/// How a pass reads a weight in a half type, such as an adapter's, and how it reads the layer's.
template <Pass Which>
inline constexpr Major kHalvesMajor = Which == Pass::forward ? Major::k : Major::mn;
template <auto Type, Pass Which>
inline constexpr Major kWeightsMajor = kIsFp8<Type> ? Major::k : kHalvesMajor<Which>;

/// The producer's whole job.
template <auto Type, Pass Which, class Pipeline>
__device__ __forceinline__ void produce(Pipeline& pipeline, const Mainloop& p, int update_depth) {
  if (!leads_warpgroup()) return;
  for (int index = own_cluster(); index < p.tiles.count(); index += clusters()) {
    const Corner corner = p.corner(index);
    pipeline.template load<kWeightsMajor<Type, Which>>(p.factors, corner, p.tiles.depth);
    pipeline.template load<kHalvesMajor<Which>, 1>(p.update, corner, update_depth);
  }
  pipeline.await_releases();
}

/// Of the warpgroup that has the `down`-th 64 rows.
__device__ inline OutputTile output_tile(const Mainloop& p, int index, int down, Tile& scratch) {
  const Corner corner = p.corner(index);
  return {p, {corner.row + down * kTile, corner.column}, scratch};
}

template <auto Type>
__device__ float scale_of(const Mainloop& p) {
  return kIsFp8<Type> ? *p.scales.a * *p.scales.b : 1;
}

/// Adds the next `depth` stages to that warpgroup's `sums`.
template <auto Type, Major B, class Sums, class Pipeline>
__device__ __forceinline__ void accumulate(Sums& sums, Pipeline& pipeline, int depth, int down) {
  wgmma_fence(sums);
  pipeline.template multiply<B>(depth, [&](const Tile* a, uint64_t b, int step) {
    multiply_step<Type, Major::k, B>(sums, locate<Major::k>(a + down, step), b);
  });
}

/// Sums one tile, and calls `release` once its last products have started.
template <auto Type, Pass Which, class Sums, class Pipeline, class Release>
__device__ __forceinline__ void run_mainloop(Sums& sums, Pipeline& pipeline, OutputTile& tile,
                                             int update_depth, int down, const Release& release) {
  const Mainloop& p = tile.mainloop;
  accumulate<Type, kWeightsMajor<Type, Which>>(sums, pipeline,
                                               kIsFp8<Type> ? p.tiles.depth : p.depth, down);
  // The update is not in FP8, so it needs other instructions, and sums that have been scaled.
  const bool updates_apart = kIsFp8<Type> && update_depth > 0;
  if (!updates_apart) release();
  pipeline.finish(sums);
  if (updates_apart) {
    cuda::scale(sums, tile.scale);
    tile.scale = 1;
    accumulate<DType::bf16, kHalvesMajor<Which>>(sums, pipeline, update_depth, down);
    release();
    pipeline.finish(sums);
  }
}

template <auto Type, Pass Which, class Args, class... Parts>
__global__ void __launch_bounds__(kPingPongThreads, 1)
    ping_pong(const __grid_constant__ Mainloop p, const __grid_constant__ Args args) {
  constexpr bool kMayUpdate = requires { args.product.update; };
  auto& shared = shared_as<PingPongShared>();
  Pipeline<PingPongShared::Stages, Major::k> pipeline{p.factors, shared.ring, shared.barriers,
                                                      kConsumerWarpgroups};
  if (p.is_wanted && *p.is_wanted == 0) return;
  const int update_depth = kMayUpdate ? p.update_depth : 0;

  const int group = own_warpgroup();
  if (group < kMathWarpgroups) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 112;");
    const int consumer = group / kConsumerWarpgroups;
    const int down = group % kConsumerWarpgroups;
    pipeline.skip(consumer * p.depth);
    for (int index = own_cluster() + consumer * clusters(); index < p.tiles.count();
         index += kConsumers * clusters()) {
      OutputTile tile = output_tile(p, index, down, shared.scratch[group]);
      Epilogue<Parts...> epilogue{make_part<Parts>(args, tile)...};
      tile.scale = scale_of<Type>(p);
      Accumulator sums{};
      if (index != own_cluster()) wait_for_tensor_cores(consumer);
      run_mainloop<Type, Which>(sums, pipeline, tile, update_depth, down, [&] {
        if (index + clusters() < p.tiles.count()) release_tensor_cores(consumer);
      });
      pipeline.skip(p.depth);
      epilogue.apply(sums, args, tile);
    }
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    produce<Type, Which>(pipeline, p, update_depth);
  }
}

/// No more clusters than are on the GPU at once.
inline cuda::Grid persistent_grid(const Cuda& cuda, const Mainloop& mainloop, unsigned threads,
                                  int shared_bytes) {
  const auto count = static_cast<unsigned>(
      std::min(mainloop.tiles.count(), cuda.multiprocessors / kPingPongCluster));
  return {count * kPingPongCluster, threads, shared_bytes, kPingPongCluster};
}

template <class Args>
void start_ping_pong(const Cuda& cuda, const char* name, void (*kernel)(Mainloop, Args),
                     const Mainloop& mainloop, const Args& args) {
  cuda::start(cuda, name, kernel,
              persistent_grid(cuda, mainloop, kPingPongThreads, sizeof(PingPongShared)), mainloop,
              args);
}

}  // namespace hs::kernels::hopper
