#include "kernels/elementwise.h"

#include <algorithm>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

using Operands = StridedOperands;
using Runs = std::array<const float*, Operands::kDy + 1>;

const float* load_run(const Operands& x, int input, int64_t offset, int64_t count, Run& scratch) {
  const Input from = x.inputs[input];
  const int64_t stride = x.strides[input][0];
  if (from.data && stride == 1) return load(from, offset, count, scratch.data());
  if (from.data && stride != 0) {
    for (int64_t i = 0; i < count; ++i) widen(from, offset + i * stride, 1, &scratch[i]);
  } else {
    const float value = from.data ? *load(from, offset, 1, scratch.data()) : x.constants[input];
    std::fill_n(scratch.data(), count, value);
  }
  return scratch.data();
}

template <class F>
void apply(const F& f, int input, const Runs& x, int64_t count, float* y) {
  const auto [a, b, c, dy] = x;
  if (input == Elementwise::kForward) {
    for (int64_t i = 0; i < count; ++i) y[i] = value_of(f, a[i], b[i], c[i]);
  } else if constexpr (Differentiable<F>) {
    for (int64_t i = 0; i < count; ++i) y[i] = gradient_of(f, input, dy[i], a[i], b[i], c[i]);
  }
}

}  // namespace

void run(const Cpu& cpu, const Elementwise& args) {
  const Operands& x = args.operands;
  const int arity = std::visit([](const auto& f) { return f.kArity; }, args.function);
  const int64_t runs_in_row = ceil_div(x.row_length(), kRunSize);

  parallel_for(cpu, x.rows * runs_in_row, std::min(x.row_length(), kRunSize), [&](int64_t index) {
    const int64_t column = index % runs_in_row * kRunSize;
    const int64_t count = std::min(kRunSize, x.row_length() - column);
    const Operands::Offsets offsets = x.locate(index / runs_in_row, column);

    std::array<Run, Operands::kOutput + 1> scratch;
    Runs inputs{};
    for (int i = 0; i <= Operands::kDy; ++i) {
      const bool is_used = i < arity || (i == Operands::kDy && x.inputs[i].data);
      inputs[i] = is_used ? load_run(x, i, offsets.of[i], count, scratch[i]) : inputs[0];
    }
    float* y = scratch[Operands::kOutput].data();
    std::visit([&](const auto& f) { apply(f, args.gradient_of, inputs, count, y); }, args.function);
    store(x.y, offsets.of[Operands::kOutput], count, y);
  });
}

}  // namespace hs::kernels
