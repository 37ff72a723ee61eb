// The 64 x 64 fp32 tiles that our attention kernels are made of. Each of a block's 256 threads
// holds a 4 x 4 patch, which feeds 64 multiply-adds from eight 16-byte reads of shared memory.
#pragma once

#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/rows.cuh"

namespace hs::kernels::cuda {

inline constexpr int kTile = 64;
inline constexpr int kPatch = 4;
inline constexpr int kPatchesAcross = kTile / kPatch;
inline constexpr int kTileThreads = kPatchesAcross * kPatchesAcross;

/// Rows are padded by one access, so that neighbours start in different banks.
struct alignas(16) Tile {
  float at[kTile][kTile + 4];

  __device__ float4 four(int row, int column) const {
    return *reinterpret_cast<const float4*>(&at[row][column]);
  }
};

struct Patch {
  float at[kPatch][kPatch];
};

__device__ inline int patch_lane() { return static_cast<int>(threadIdx.x) % kPatchesAcross; }

__device__ inline int patch_row(int i) {
  return static_cast<int>(threadIdx.x) / kPatchesAcross * kPatch + i;
}

/// A patch of scores takes every 16th column; a patch of outputs takes four in a row.
__device__ inline int score_column(int j) { return patch_lane() + j * kPatchesAcross; }

template <class Body>
__device__ void for_each_in_patch(const Body& body) {
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
#pragma unroll
    for (int j = 0; j < kPatch; ++j) body(i, j);
  }
}

/// Combines one value from each of the 16 threads that share a patch row.
template <class Combine>
__device__ float across_patches(float value, Combine combine) {
#pragma unroll
  for (int lanes = kPatchesAcross / 2; lanes > 0; lanes /= 2) {
    value = combine(value, exchange(value, lanes));
  }
  return value;
}

/// Where one head's [rows, columns] matrix lies in a tensor.
struct HeadLayout {
  int64_t offset;
  int64_t stride;
  int64_t rows;
  int64_t columns;

  __device__ int64_t index(int64_t row, int64_t column) const {
    return offset + row * stride + column;
  }
  __device__ int count(int64_t row, int64_t column) const {
    return row < rows ? valid(column, columns) : 0;
  }
};

struct HeadMatrix {
  Input data;
  HeadLayout layout;
};

/// Fills `tile` from (`row`, `column`) on, with zeros beyond the matrix.
__device__ inline void load_tile(Tile& tile, const HeadMatrix& from, int64_t row, int64_t column) {
  constexpr int kPacksAcross = kTile / kPack;
  constexpr int kRowsAtOnce = kTileThreads / kPacksAcross;
  const int c = static_cast<int>(threadIdx.x) % kPacksAcross * kPack;
  const int r = static_cast<int>(threadIdx.x) / kPacksAcross;
  RawPack raw[kTile / kRowsAtOnce];
#pragma unroll
  for (int i = 0; i < kTile / kRowsAtOnce; ++i) {
    const int64_t source = row + r + int64_t{i} * kRowsAtOnce;
    raw[i] = fetch(from.data, from.layout.index(source, column + c),
                   from.layout.count(source, column + c));
  }
#pragma unroll
  for (int i = 0; i < kTile / kRowsAtOnce; ++i) {
    const Pack p = unpack(raw[i], from.data.dtype);
    auto* to = reinterpret_cast<float4*>(&tile.at[r + i * kRowsAtOnce][c]);
    to[0] = {p[0], p[1], p[2], p[3]};
    to[1] = {p[4], p[5], p[6], p[7]};
  }
}

/// Writes the block's patches of outputs from (`row`, `column`) on.
__device__ inline void store_patch(const Patch& patch, Output to, const HeadLayout& layout,
                                   int64_t row, int64_t column) {
  column += int64_t{patch_lane()} * kPatch;
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    const float* v = patch.at[i];
    store(to, layout.index(row + patch_row(i), column),
          min(kPatch, layout.count(row + patch_row(i), column)), {{v[0], v[1], v[2], v[3]}});
  }
}

/// A block's shared memory, and the two products computed through it.
struct TilePair {
  Tile left;
  Tile right;

  /// The dot products of 64 rows of `a` with 64 rows of `b`, however long the rows are.
  __device__ Patch dots(const HeadMatrix& a, int64_t a_row, const HeadMatrix& b, int64_t b_row) {
    Patch result{};
    for (int64_t column = 0; column < a.layout.columns; column += kTile) {
      __syncthreads();
      load_tile(left, a, a_row, column);
      load_tile(right, b, b_row, column);
      __syncthreads();
#pragma unroll 4
      for (int k = 0; k < kTile; k += 4) {
        for_each_in_patch([&](int i, int j) {
          const float4 x = left.four(patch_row(i), k);
          const float4 y = right.four(score_column(j), k);
          float& sum = result.at[i][j];
          sum = fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, sum))));
        });
      }
    }
    return result;
  }

  /// result += scores x the tile of `values` at (`row`, `column`)
  __device__ void mix(Patch& result, const Patch& scores, const HeadMatrix& values, int64_t row,
                      int64_t column) {
    __syncthreads();
    for_each_in_patch(
        [&](int i, int j) { left.at[patch_row(i)][score_column(j)] = scores.at[i][j]; });
    load_tile(right, values, row, column);
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < kTile; k += 4) {
      for_each_in_patch([&](int i, int step) {
        const float4 four = left.four(patch_row(i), k);
        const float weights[]{four.x, four.y, four.z, four.w};
        const float4 value = right.four(k + step, patch_lane() * kPatch);
        result.at[i][0] += weights[step] * value.x;
        result.at[i][1] += weights[step] * value.y;
        result.at[i][2] += weights[step] * value.z;
        result.at[i][3] += weights[step] * value.w;
      });
    }
  }
};

}  // namespace hs::kernels::cuda
