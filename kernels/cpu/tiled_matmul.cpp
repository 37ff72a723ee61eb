// Each thread sums whole tiles of the result in fp32, and widens half factors a panel at a time.
#include "kernels/cpu/floats.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/matmul_paths.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels::cpu::tiled {
namespace {

constexpr int64_t kDepth = 256;  // of a panel

enum Buffer : uint8_t { kTile, kLeft, kRight, kBuffers };

struct Tiling {
  int64_t rows;
  int64_t columns;

  int64_t count(const MatmulShape& s) const { return ceil_div(s.m, rows) * ceil_div(s.n, columns); }
  ThreadScratch scratch() const { return {kBuffers, std::max(rows * columns, panel())}; }
  int64_t panel() const { return std::max(rows, columns) * kDepth; }
};

/// The largest tiles that keep every thread busy: each tile packs its factors again.
Tiling choose_tiling(const Cpu& cpu, const MatmulShape& s) {
  constexpr int64_t kLargest = 512;
  constexpr int64_t kSmallest = 64;
  const auto even_share = [](int64_t size) { return ceil_div(size, ceil_div(size, kLargest)); };
  Tiling tiling{even_share(s.m), even_share(s.n)};
  const auto balanced = [&] {
    const int64_t tiles = s.batches * tiling.count(s);
    return tiles % cpu.threads == 0 || tiles >= 4L * cpu.threads;
  };
  while (!balanced()) {
    int64_t& longer = tiling.rows >= tiling.columns ? tiling.rows : tiling.columns;
    if (longer <= kSmallest) break;
    longer = ceil_div(longer, 2);
  }
  return tiling;
}

/// Some rows and columns of a matrix.
struct Block {
  Block transposed() const { return {column, row, columns, rows}; }

  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t columns;
};

/// A block of the matrix `from`, in fp32. `stride` is the length of its rows as they are stored.
Factor panel(Input from, int64_t stride, bool transposed, Block block, float* scratch) {
  if (transposed) block = block.transposed();
  const int64_t first = block.row * stride + block.column;
  if (from.dtype == DType::fp32) {
    return {static_cast<const float*>(from.data) + first, stride, transposed};
  }
  for (int64_t i = 0; i < block.rows; ++i) {
    if (i + kRowsAhead < block.rows)
      prefetch(from, first + (i + kRowsAhead) * stride, block.columns);
    widen(from, first + i * stride, block.columns, scratch + i * block.columns);
  }
  return {scratch, block.columns, transposed};
}

void blend_in(const Blend& blend, int64_t offset, int64_t count, float* products) {
  Run addends;  // a tile's row is shorter
  widen(blend.addend, offset, count, addends.data());
  for (int64_t i = 0; i < count; ++i) {
    products[i] = blend.alpha * products[i] + blend.beta * addends[i];
  }
}

void multiply_tile(const Cpu& cpu, const Matmul& args, const ThreadScratch& scratch, int64_t batch,
                   Block tile) {
  const MatmulShape& s = args.shape;
  const auto [row, column, rows, columns] = tile;
  float* sums = scratch.get(cpu, kTile);
  const bool biased = args.bias.data != nullptr;
  for (int64_t i = 0; biased && i < rows; ++i)
    widen(args.bias, column, columns, sums + i * columns);

  for (int64_t done = 0; done < s.k; done += kDepth) {
    const int64_t depth = std::min(kDepth, s.k - done);
    gemm(panel(advance(args.a, batch * s.m * s.k), s.transpose_a ? s.m : s.k, s.transpose_a,
               {row, done, rows, depth}, scratch.get(cpu, kLeft)),
         panel(advance(args.b, batch * s.k * s.n), s.transpose_b ? s.k : s.n, s.transpose_b,
               {done, column, depth, columns}, scratch.get(cpu, kRight)),
         depth, {sums, rows, columns, columns, biased || done > 0});
  }

  for (int64_t i = 0; i < rows; ++i) {
    const int64_t offset = (batch * s.m + row + i) * s.n + column;
    if (args.blend.addend.data) blend_in(args.blend, offset, columns, sums + i * columns);
    store(args.c, offset, columns, sums + i * columns);
  }
}

}  // namespace

int64_t scratch_bytes(const Cpu& cpu, const Matmul& args) {
  return choose_tiling(cpu, args.shape).scratch().bytes(cpu);
}

void multiply(const Cpu& cpu, const Matmul& args) {
  const MatmulShape& s = args.shape;
  const Tiling tiling = choose_tiling(cpu, s);
  const int64_t tiles = tiling.count(s);
  const int64_t across = ceil_div(s.n, tiling.columns);
  parallel_for(cpu, s.batches * tiles, tiling.rows * tiling.columns * s.k / 16, [&](int64_t task) {
    const int64_t row = task % tiles / across * tiling.rows;
    const int64_t column = task % across * tiling.columns;
    multiply_tile(
        cpu, args, tiling.scratch(), task / tiles,
        {row, column, std::min(tiling.rows, s.m - row), std::min(tiling.columns, s.n - column)});
  });
}

}  // namespace hs::kernels::cpu::tiled
