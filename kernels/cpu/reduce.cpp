#include "kernels/reduce.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

/// The columns that a thread sums: wide, since memory is read fastest in long runs, but narrow
/// enough that a bias gradient is shared among the threads.
int64_t strip_width(const Cpu& cpu, const Axis& axis) {
  constexpr int64_t kNarrowest = 64;
  const int64_t strips =
      round_up(std::max<int64_t>(1, ceil_div(axis.inner, kRunSize)), cpu.threads);
  return std::max(kNarrowest, round_up(ceil_div(axis.inner, strips), kNarrowest));
}

void sum_rows(const Cpu& cpu, const Sum& args) {
  const int64_t length = args.axis.length;
  vectorized_for(cpu, args.axis.outer, length, [&](int64_t row) {
    Run scratch;
    double total = 0;
    for (int64_t done = 0; done < length; done += kRunSize) {
      const int64_t count = std::min(kRunSize, length - done);
      total += sum(count, load(args.x, row * length + done, count, scratch.data()));
    }
    const auto result = static_cast<float>(total * args.scale);
    store(args.y, row, 1, &result);
  });
}

void sum_columns(const Cpu& cpu, const Sum& args) {
  const Axis& axis = args.axis;
  const int64_t width = strip_width(cpu, axis);
  const int64_t strips = ceil_div(axis.inner, width);
  vectorized_for(cpu, axis.outer * strips, axis.length * width, [&](int64_t task) {
    const int64_t outer = task / strips;
    const int64_t column = task % strips * width;
    const int64_t count = std::min(width, axis.inner - column);
    const int64_t end = (outer + 1) * axis.length;
    Run scratch;
    alignas(64) std::array<double, kRunSize> totals;
    std::fill_n(totals.begin(), count, 0);
    for (int64_t row = outer * axis.length; row < end; ++row) {
      if (row + kRowsAhead < end) prefetch(args.x, (row + kRowsAhead) * axis.inner + column, count);
      const float* x = load(args.x, row * axis.inner + column, count, scratch.data());
      each(count, [&](int64_t i) { totals[i] += x[i]; });
    }
    for (int64_t i = 0; i < count; ++i) scratch[i] = static_cast<float>(totals[i] * args.scale);
    store(args.y, outer * axis.inner + column, count, scratch.data());
  });
}

}  // namespace

void run(const Cpu& cpu, const Sum& args) {
  if (args.axis.inner == 1) {
    sum_rows(cpu, args);
  } else {
    sum_columns(cpu, args);
  }
}

void run(const Cpu& cpu, const GatheredSums& args) {
  for (const PartSum& one : args.sums) {
    run(cpu, Sum{{one.parts}, one.y, {.length = one.count, .inner = one.width}});
  }
}

}  // namespace hs::kernels
