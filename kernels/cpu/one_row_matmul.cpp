// The weights are read once, in their own type and order, and are widened in registers.
#include "kernels/cpu/floats.h"
#include "kernels/cpu/matmul_paths.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels::cpu::one_row {
namespace {

constexpr int64_t kResultsAtOnce = 32;
// The processor's own prefetching stops at the end of each page.
constexpr int64_t kBytesAhead = 4096;

/// The dot product of `x` and a row of weights. fp16 needs instructions that no loop is compiled
/// to, so it goes through the stack.
float dot_with_weights(const float* x, Input weights, int64_t count) {
  if (weights.dtype == DType::bf16) {
    const auto* bits = static_cast<const uint16_t*>(weights.data);
    return sum_of(count, [=](int64_t i) { return x[i] * from_bf16(bits[i]); });
  }
  Run scratch;
  return dot(count, x, load(weights, 0, count, scratch.data()));
}

float result(const Matmul& args, const float* x, int64_t index) {
  const MatmulShape& s = args.shape;
  const int64_t ahead = kBytesAhead / size_of(args.b.dtype);
  float total = 0;
  for (int64_t done = 0; done < s.k; done += kRunSize) {
    const int64_t offset = index * s.k + done;
    const int64_t count = std::min(kRunSize, s.k - done);
    if (offset + ahead + count <= s.n * s.k) prefetch(args.b, offset + ahead, count);
    total += dot_with_weights(x + done, advance(args.b, offset), count);
  }
  return total;
}

}  // namespace

bool can_run(const Matmul& args) {
  const MatmulShape& s = args.shape;
  return s.batches * s.m == 1 && s.transpose_b && !args.blend.addend.data;
}

int64_t scratch_bytes(const Cpu& /*cpu*/, const Matmul& args) {
  return is_half(args.a.dtype) ? args.shape.k * int64_t{sizeof(float)} : 0;
}

void multiply(const Cpu& cpu, const Matmul& args) {
  const MatmulShape& s = args.shape;
  const float* x = load(args.a, 0, s.k, reinterpret_cast<float*>(cpu.workspace));
  vectorized_for(cpu, ceil_div(s.n, kResultsAtOnce), kResultsAtOnce * s.k, [&](int64_t task) {
    const int64_t first = task * kResultsAtOnce;
    const int64_t count = std::min(kResultsAtOnce, s.n - first);
    std::array<float, kResultsAtOnce> y{};
    if (args.bias.data) widen(args.bias, first, count, y.data());
    for (int64_t i = 0; i < count; ++i) y[i] += result(args, x, first + i);
    store(args.c, first, count, y.data());
  });
}

}  // namespace hs::kernels::cpu::one_row
