// Half factors are widened once; then each thread multiplies whole tiles of the result in fp32.
#include "kernels/matmul.h"

#include "kernels/copy.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

struct Tiling {
  int64_t rows;
  int64_t columns;

  int64_t count(const MatmulShape& s) const { return ceil_div(s.m, rows) * ceil_div(s.n, columns); }
  ThreadScratch scratch() const { return {1, rows * columns}; }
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

int64_t widened_bytes(Input factor, int64_t size) {
  return factor.dtype == DType::fp32 ? 0 : round_up(size * 4, 64);
}

/// `factor` as fp32, taking memory from the front of the workspace if it must be converted.
const float* widened(Cpu& cpu, Input factor, int64_t size) {
  if (factor.dtype == DType::fp32) return static_cast<const float*>(factor.data);
  auto* floats = reinterpret_cast<float*>(cpu.workspace);
  run(cpu, Convert{factor, {floats}, size});
  cpu.workspace += widened_bytes(factor, size);
  return floats;
}

void blend_in(const Blend& blend, int64_t offset, int64_t count, float* products) {
  Run addends;  // a tile's row is shorter
  widen(blend.addend, offset, count, addends.data());
  for (int64_t i = 0; i < count; ++i) {
    products[i] = blend.alpha * products[i] + blend.beta * addends[i];
  }
}

}  // namespace

int64_t workspace_bytes(const Cpu& cpu, const Matmul& args) {
  const MatmulShape& s = args.shape;
  return widened_bytes(args.a, s.batches * s.m * s.k) +
         widened_bytes(args.b, s.batches * s.k * s.n) + choose_tiling(cpu, s).scratch().bytes(cpu);
}

void run(const Cpu& cpu, const Matmul& args) {
  const MatmulShape& s = args.shape;
  Cpu rest = cpu;
  const float* a = widened(rest, args.a, s.batches * s.m * s.k);
  const float* b = widened(rest, args.b, s.batches * s.k * s.n);
  const Tiling tiling = choose_tiling(cpu, s);
  const int64_t tiles = tiling.count(s);
  const int64_t across = ceil_div(s.n, tiling.columns);

  parallel_for(cpu, s.batches * tiles, tiling.rows * tiling.columns * s.k / 16, [&](int64_t task) {
    const int64_t batch = task / tiles;
    const int64_t row = task % tiles / across * tiling.rows;
    const int64_t column = task % across * tiling.columns;
    const int64_t rows = std::min(tiling.rows, s.m - row);
    const int64_t columns = std::min(tiling.columns, s.n - column);
    const float* left = a + batch * s.m * s.k;
    const float* right = b + batch * s.k * s.n;
    float* tile = tiling.scratch().get(rest, 0);

    const bool biased = args.bias.data != nullptr;
    for (int64_t i = 0; biased && i < rows; ++i) {
      widen(args.bias, column, columns, tile + i * columns);
    }
    gemm(s.transpose_a ? Factor{left + row, s.m, true} : Factor{left + row * s.k, s.k},
         s.transpose_b ? Factor{right + column * s.k, s.k, true} : Factor{right + column, s.n}, s.k,
         {tile, rows, columns, columns, biased});
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t offset = (batch * s.m + row + i) * s.n + column;
      if (args.blend.addend.data) blend_in(args.blend, offset, columns, tile + i * columns);
      store(args.c, offset, columns, tile + i * columns);
    }
  });
}

}  // namespace hs::kernels
