#include "kernels/reduce.h"

#include "kernels/cpu/arrays.h"

namespace hs::kernels {

using namespace cpu;

namespace {

// Narrow enough that a bias gradient is shared among threads.
constexpr int64_t kColumns = 128;

void sum_rows(const Cpu& cpu, const Sum& args) {
  const int64_t length = args.axis.length;
  parallel_for(cpu, args.axis.outer, length, [&](int64_t row) {
    Run scratch;
    double total = 0;
    for (int64_t done = 0; done < length; done += kRunSize) {
      const int64_t count = std::min(kRunSize, length - done);
      total += load_array(args.x, row * length + done, count, scratch.data()).sum();
    }
    const auto result = static_cast<float>(total * args.scale);
    store(args.y, row, 1, &result);
  });
}

void sum_columns(const Cpu& cpu, const Sum& args) {
  const Axis& axis = args.axis;
  const int64_t strips = ceil_div(axis.inner, kColumns);
  parallel_for(cpu, axis.outer * strips, axis.length * kColumns, [&](int64_t task) {
    const int64_t outer = task / strips;
    const int64_t column = task % strips * kColumns;
    const int64_t count = std::min(kColumns, axis.inner - column);
    Run scratch;
    std::array<double, kColumns> totals{};
    for (int64_t row = outer * axis.length; row < (outer + 1) * axis.length; ++row) {
      const float* x = load(args.x, row * axis.inner + column, count, scratch.data());
      for (int64_t i = 0; i < count; ++i) totals[i] += x[i];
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

void run(const Cpu& cpu, const Broadcast& args) {
  const Axis& axis = args.axis;
  const int64_t plane = axis.length * axis.inner;
  for_each_run(cpu, axis.outer * plane, [&](int64_t offset, int64_t count) {
    Run y;
    // One step covers what shares a source element, or else the rest of a source row.
    for (int64_t done = 0; done < count;) {
      const int64_t at = offset + done;
      const int64_t source = at / plane * axis.inner + at % axis.inner;
      const int64_t period = axis.inner == 1 ? plane : axis.inner;
      const int64_t step = std::min(count - done, period - at % period);
      widen(args.x, source, axis.inner == 1 ? 1 : step, &y[done]);
      if (axis.inner == 1) std::fill_n(&y[done], step, float{y[done]});
      done += step;
    }
    Array{y.data(), count} *= args.scale;
    store(args.y, offset, count, y.data());
  });
}

void run(const Cpu& cpu, const GatheredSums& args) {
  for (const PartSum& sum : args.sums) {
    run(cpu, Sum{{sum.parts}, sum.y, {.length = sum.count, .inner = sum.width}});
  }
}

}  // namespace hs::kernels
