// The dropout of attention's weights on any tensor cores. Both passes draw the same mask.
#pragma once

#include "kernels/cuda/fragment.cuh"

namespace hs::kernels::cuda {

/// 64 random bits for a pair of counters: the rounds of Philox2x32, each one multiplication and one
/// logical instruction. That is half the work of `random_bits`, which here would double a kernel's.
__device__ inline uint2 philox(uint64_t key, uint32_t first, uint32_t second) {
  constexpr int kRounds = 6;
  constexpr uint32_t kMultiplier = 0xD256D193;
  constexpr uint32_t kKeyStep = 0x9E3779B9;
  first ^= static_cast<uint32_t>(key);
  second ^= static_cast<uint32_t>(key >> 32);
#pragma unroll
  for (uint32_t round = 1; round <= kRounds; ++round) {
    const uint64_t product = uint64_t{first} * kMultiplier;
    first = static_cast<uint32_t>(product >> 32) ^ second ^ round * kKeyStep;
    second = static_cast<uint32_t>(product);
  }
  return {first, second};
}

/// A weight is kept if its 16 random bits, at the top of a word, are at least this.
HS_HOST_DEVICE inline uint32_t dropout_threshold(float rate) {
  return static_cast<uint32_t>(rate * 0x1p16F) << 16;
}

/// Calls `body(i, is_kept)` for each of a thread's weights. Queries q and q + 8 with keys k and
/// k + 8 share one draw, 16 bits each: those four meet in one thread whichever side the rows are.
/// The first row and column are multiples of 16.
template <bool RowsAreKeys, int Columns, class Body>
__device__ void for_each_draw(uint32_t threshold, uint64_t head_key, int first_row,
                              int first_column, const Body& body) {
  using Scores = Fragment<Columns>;
  const auto draw_of = [](int first, int at) {
    return static_cast<uint32_t>(first / 2 + at / 16 * 8 + at % 8);
  };
  const uint32_t row = draw_of(first_row, Scores::row(0));
#pragma unroll
  for (int draw = 0; draw < Scores::kSize / 4; ++draw) {
    const int first = draw / 2 * 8 + draw % 2;
    const uint32_t column = draw_of(first_column, Scores::column(0)) + draw / 2 * 8 + draw % 2;
    const uint2 bits = RowsAreKeys ? philox(head_key, column, row) : philox(head_key, row, column);
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const int query = RowsAreKeys ? corner / 2 : corner % 2;
      const int key = RowsAreKeys ? corner % 2 : corner / 2;
      body(first + 2 * corner, (query == 0 ? bits.x : bits.y) << 16 * key >= threshold);
    }
  }
}

}  // namespace hs::kernels::cuda
