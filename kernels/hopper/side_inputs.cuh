// What an epilogue reads beside its sums, in their layout and in few registers.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "kernels/hopper/tensor_cores.cuh"

namespace hs::kernels::hopper {

/// A thread's elements of a Fragment in each 64 columns.
inline constexpr int kThreadValues = Fragment<kTile>::kSize;

/// A warp holds a value for each column as one pair in each lane, for each 64 columns. This is the
/// pair for elements `i` to `i + 3` of a Fragment.
template <class Value, int Tiles>
__device__ Value of_columns(const Value (&pairs)[Tiles], int i) {
  return __shfl_sync(0xFFFFFFFF, pairs[i / kThreadValues], Fragment<kTile>::column(i) % kTile / 2);
}

/// Such values in fp32, as of a norm's weight.
template <int Tiles>
class ColumnValues {
 public:
  /// The first `count` of `values`, if it is there, plus `offset`. The rest are 0.
  __device__ ColumnValues(Input values, int count, float offset) {
#pragma unroll
    for (int across = 0; across < Tiles; ++across) {
      const int column = across * kTile + 2 * static_cast<int>(fresh_thread_index() % cuda::kWarp);
      even_[across] = odd_[across] = 0;
      if (!values.data || column >= count) continue;
      const cuda::Pack pair = cuda::load(values, column, 2) + offset;
      even_[across] = pair[0];
      odd_[across] = pair[1];
    }
  }

  /// Calls `body(i, value)` for a thread's elements of a Fragment, from `begin` to `end`.
  template <class Body>
  __device__ void for_each(const Body& body, int begin, int end) const {
#pragma unroll
    for (int first = begin; first < end; first += 4) {
      const float values[2]{of_columns(even_, first), of_columns(odd_, first)};
#pragma unroll
      for (int j = 0; j < 4; ++j) body(first + j, values[j % 2]);
    }
  }

 private:
  float even_[Tiles];
  float odd_[Tiles];
};

/// Halves that wait in tiles of shared memory, side by side. Each warp touches only its own rows.
template <DType Type, int Tiles>
class StagedRows {
 public:
  __device__ explicit StagedRows(Tile* tiles) : tiles_(tiles) {}

  /// Starts to copy from a matrix of `rows` x `columns`. What lies outside it is zero.
  __device__ void fetch(const uint16_t* from, int stride, int rows, int columns) const {
    const unsigned thread = fresh_thread_index();
    __syncwarp();  // the tiles have been read
#pragma unroll
    for (int pack = 0; pack < Tiles * EpiloguePacks::kPacks; ++pack) {
      const int across = pack / EpiloguePacks::kPacks;
      const int i = pack % EpiloguePacks::kPacks;
      const int row = EpiloguePacks::row(i, thread);
      const int column = across * kTile + EpiloguePacks::column(thread);
      uint4& to = EpiloguePacks::at(tiles_[across], i, thread);
      if (row < rows && column < columns) {
        __pipeline_memcpy_async(&to, from + (row * stride + column), sizeof to);
      } else {
        to = {};
      }
    }
    __pipeline_commit();
  }

  __device__ static void await() {
    __pipeline_wait_prior(0);
    __syncwarp();
  }

  /// Calls `body(i, value, that of its column)` for a thread's elements of a Fragment.
  template <class Body>
  __device__ void for_each(const ColumnValues<Tiles>& columns, const Body& body) const {
#pragma unroll
    for (int across = 0; across < Tiles; ++across) {
      const Fragment<kTile> values = of_tile(across);
      columns.for_each([&](int i, float column) { body(i, values[i % kThreadValues], column); },
                       across * kThreadValues, (across + 1) * kThreadValues);
    }
  }

  /// The sums of `term(i, value)` down the warp's rows, for this lane's pair of 64 columns.
  template <class Term>
  __device__ float2 sum_columns(int across, const Term& term) const {
    const Fragment<kTile> values = of_tile(across);
    return cuda::sum_down_warp([&](int i) { return term(across * kThreadValues + i, values[i]); });
  }

 private:
  __device__ Fragment<kTile> of_tile(int across) const {
    return widen<Type>(load_halves(tiles_[across], fresh_thread_index()));
  }

  Tile* tiles_;
};

}  // namespace hs::kernels::hopper
