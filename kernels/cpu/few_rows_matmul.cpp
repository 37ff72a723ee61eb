// The input's rows are packed, one to a lane, and the weights are read once as they lie: each pair
// of them is broadcast into AVX512-BF16's dot products. So the sums come out transposed.
#include <cstring>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/matmul_paths.h"
#include "kernels/cpu/onednn/onednn.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/small_gemm.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace hs::kernels::cpu::few_rows {
namespace {

constexpr int64_t kMostRows = 128;
constexpr int64_t kLanes = 16;
/// The input's rows are packed in panels of two vectors, the last of which may have one.
constexpr int64_t kPanel = 2 * kLanes;
constexpr int64_t kOutputsOfATile = 8;
constexpr int64_t kOutputsOfATask = 96;
constexpr int64_t kPairBytes = 4;

int64_t rows_of_panel(int64_t rows, int64_t first) { return std::min(kPanel, rows - first); }

/// From [m, pairs] to panels [pairs, their rows], with zeros for the rows from m up to `rows`.
void pack_input(const Cpu& cpu, const Matmul& args, int64_t rows) {
  const int64_t pairs = args.shape.k / 2;
  const auto* from = static_cast<const std::byte*>(args.a.data);
  parallel_for(cpu, rows / kLanes, kLanes * pairs, [&](int64_t vector) {
    const int64_t first = vector * kLanes / kPanel * kPanel;
    const int64_t width = rows_of_panel(rows, first);
    auto* to = reinterpret_cast<uint32_t*>(cpu.workspace) + first * pairs;
    for (int64_t pair = 0; pair < pairs; ++pair) {
      for (int64_t row = vector * kLanes; row < (vector + 1) * kLanes; ++row) {
        uint32_t bits = 0;
        if (row < args.shape.m)
          std::memcpy(&bits, from + (row * pairs + pair) * kPairBytes, kPairBytes);
        to[pair * width + row - first] = bits;
      }
    }
  });
}

/// The sums of kOutputsOfATile rows of weights with a panel, into rows that are `stride` apart.
/// Meanwhile it fetches as many weights from `next`.
template <int64_t Vectors>
#ifdef __x86_64__
[[gnu::target("avx512f,avx512bf16")]] void multiply_tile(const std::byte* weights,
                                                         const std::byte* next,
                                                         const uint32_t* panel, int64_t pairs,
                                                         float* to, int64_t stride) {
  __m512 sums[kOutputsOfATile][Vectors] = {};
  for (int64_t pair = 0; pair < pairs; ++pair) {
    __builtin_prefetch(next + pair * kOutputsOfATile * kPairBytes);
#pragma GCC unroll 8
    for (int64_t i = 0; i < kOutputsOfATile; ++i) {
      int32_t bits = 0;
      std::memcpy(&bits, weights + (i * pairs + pair) * kPairBytes, kPairBytes);
      const auto weight = reinterpret_cast<__m512bh>(_mm512_set1_epi32(bits));
#pragma GCC unroll 2
      for (int64_t v = 0; v < Vectors; ++v) {
        const __m512i input = _mm512_loadu_si512(panel + (pair * Vectors + v) * kLanes);
        sums[i][v] = _mm512_dpbf16_ps(sums[i][v], reinterpret_cast<__m512bh>(input), weight);
      }
    }
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kOutputsOfATile * Vectors; ++i)
    _mm512_storeu_ps(to + i / Vectors * stride + i % Vectors * kLanes,
                     sums[i / Vectors][i % Vectors]);
}
#else
void multiply_tile(const auto&... /*arguments*/) {
}  // `can_run` is false
#endif

void multiply_task(const Cpu& cpu, const Matmul& args, int64_t rows, int64_t first) {
  const MatmulShape& s = args.shape;
  const int64_t pairs = s.k / 2;
  const int64_t count = std::min(kOutputsOfATask, s.n - first);
  const auto weights_from = [&](int64_t output) {
    return static_cast<const std::byte*>(advance(args.b, output * s.k).data);
  };
  alignas(64) std::array<float, kOutputsOfATask * kMostRows> sums;
  for (int64_t done = 0; done < count; done += kOutputsOfATile) {
    const int64_t next = std::min(first + done + kOutputsOfATile, s.n - kOutputsOfATile);
    for (int64_t row = 0; row < rows; row += kPanel) {
      const auto tile = rows_of_panel(rows, row) == kPanel ? multiply_tile<2> : multiply_tile<1>;
      tile(weights_from(first + done), weights_from(next),
           reinterpret_cast<const uint32_t*>(cpu.workspace) + row * pairs, pairs,
           &sums[done * rows + row], rows);
    }
  }
  alignas(64) std::array<float, kOutputsOfATask * kMostRows> results;
  transpose(sums.data(), count, rows, results.data());
  if (args.bias.data) widen(args.bias, first, count, sums.data());
  for (int64_t row = 0; row < s.m; ++row) {
    if (args.bias.data) add(count, sums.data(), &results[row * count]);
    store(args.c, row * s.n + first, count, &results[row * count]);
  }
}

}  // namespace

bool can_run(const Matmul& args) {
  const MatmulShape& s = args.shape;
  if constexpr (kWithOnednn) {  // AMX is left to it
    return onednn::instruction_set() == onednn::InstructionSet::avx512_bf16 &&
           args.a.dtype == DType::bf16 && !args.blend.addend.data && s.batches == 1 &&
           !s.transpose_a && s.transpose_b && s.m <= kMostRows && s.n % kLanes == 0 && s.k % 2 == 0;
  }
  return false;
}

int64_t scratch_bytes(const Cpu& /*cpu*/, const Matmul& args) {
  return round_up(args.shape.m, kLanes) * args.shape.k * size_of(DType::bf16);
}

void multiply(const Cpu& cpu, const Matmul& args) {
  const MatmulShape& s = args.shape;
  const int64_t rows = round_up(s.m, kLanes);
  pack_input(cpu, args, rows);
  parallel_for(cpu, ceil_div(s.n, kOutputsOfATask), kOutputsOfATask * s.k,
               [&](int64_t task) { multiply_task(cpu, args, rows, task * kOutputsOfATask); });
}

}  // namespace hs::kernels::cpu::few_rows
