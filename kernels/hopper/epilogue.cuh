// The parts that most epilogues begin or end with, and how parts reach memory.
#pragma once

#include "kernels/hopper/ping_pong.cuh"
#include "kernels/hopper/side_inputs.cuh"

namespace hs::kernels::hopper {

/// Where a thread's packs of the left or the right 64 columns lie in a matrix of halves.
class TilePacks {
 public:
  /// In a matrix of the result's size.
  __device__ TilePacks(const OutputTile& tile, int across)
      : TilePacks(tile, across, tile.columns_of_result(), tile.columns_of_result()) {}

  /// In the first `columns` of a matrix whose rows are `stride` apart.
  __device__ TilePacks(const OutputTile& tile, int across, int columns, int stride)
      : stride_(stride) {
    const Corner at{tile.corner.row, tile.corner.column + across * kTile};
    const bool has_column = at.column + EpiloguePacks::column() < columns;
    rows_ = has_column ? tile.rows_of_result() - at.row - EpiloguePacks::row(0) : 0;
    first_ = int64_t{at.row + EpiloguePacks::row(0)} * stride + at.column + EpiloguePacks::column();
  }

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

/// Prefetches the tile's place in a matrix of the result's size, a cache line to a thread.
__device__ inline void prefetch_tile(const void* matrix, const OutputTile& tile) {
  const auto thread = static_cast<int>(threadIdx.x % kWarpgroup);
  const int row = tile.corner.row + thread / 2;
  const int column = tile.corner.column + thread % 2 * kTile;
  if (row >= tile.rows_of_result() || column >= tile.columns_of_result()) return;
  asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const uint16_t*>(matrix) +
                                                int64_t{row} * tile.columns_of_result() + column));
}

/// The first column of this lane's pair.
__device__ inline int column_of_lane(const OutputTile& tile, int across) {
  return tile.corner.column + across * tile.mainloop.factors.tile_step +
         2 * static_cast<int>(threadIdx.x % cuda::kWarp);
}

/// Applies the scales of FP8 factors.
template <auto Type>
struct Scale {
  template <class Args>
  __device__ static void apply(Accumulator& sums, const Args& /*args*/, const OutputTile& tile) {
    if constexpr (kIsFp8<Type>) cuda::scale(sums, tile.scale);
  }
};

template <DType Type>
class Bias {
 public:
  template <class Args>
  __device__ Bias(const Args& args, const OutputTile& tile) {
    const auto* bias = static_cast<const uint32_t*>(args.product.bias.data);
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      const int column = column_of_lane(tile, across);
      const bool exists = bias && column < static_cast<int>(args.product.shape.n);
      pairs_[across] = exists ? bias[column / 2] : 0;
    }
  }

  template <class Args>
  __device__ void apply(Accumulator& sums, const Args& args, const OutputTile& /*tile*/) const {
    if (!args.product.bias.data) return;
#pragma unroll
    for (int i = 0; i < Accumulator::kSize; i += 4) {
      const cuda::Pack bias = cuda::unpack({{of_columns(pairs_, i)}}, Type);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i + j] += bias[j % 2];
    }
  }

 private:
  uint32_t pairs_[2];
};

/// Rounds the sums into the product's `c`.
template <DType Type>
struct Store {
  template <class Args>
  __device__ static void apply(const Accumulator& sums, const Args& args, const OutputTile& tile) {
#pragma unroll
    for (int across = 0; across < 2; ++across) {
      TilePacks{tile, across}.store(args.product.c.data, narrow<Type>(sums, across), tile.scratch);
    }
  }
};

/// The kernel of a linear layer's forward pass, with `Parts` after its bias.
template <auto Type, class Args, class... Parts>
auto linear_then() {
  return ping_pong<Type, Pass::forward, Args, Scale<Type>, Bias<kHalfOf<Type>>, Parts...>;
}

}  // namespace hs::kernels::hopper
