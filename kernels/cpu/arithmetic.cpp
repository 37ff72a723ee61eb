#include "kernels/arithmetic.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

void widen_repeating(Input from, int64_t period, int64_t offset, int64_t count, float* to) {
  const int64_t distinct = std::min(count, period);
  const int64_t before_wrap = std::min(distinct, period - offset % period);
  widen(from, offset % period, before_wrap, to);
  widen(from, 0, distinct - before_wrap, to + before_wrap);
  for (int64_t i = distinct; i < count; ++i) to[i] = to[i - period];
}

}  // namespace

void run(const Cpu& cpu, const Binary& args) {
  for_each_run(cpu, args.size, [&](int64_t offset, int64_t count) {
    Run scratch;
    Run y;
    const float* a = load(args.a, offset, count, scratch.data());
    widen_repeating(args.b, args.period, offset, count, y.data());
    for (int64_t i = 0; i < count; ++i) y[i] = args.op == BinaryOp::add ? a[i] + y[i] : a[i] * y[i];
    store(args.y, offset, count, y.data());
  });
}

}  // namespace hs::kernels
