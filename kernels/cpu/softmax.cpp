#include "kernels/softmax.h"

#include <cmath>

#include "kernels/cpu/arrays.h"

namespace hs::kernels {

using namespace cpu;

namespace {

ThreadScratch scratch_for(const SoftmaxForward& args) { return {2, args.width}; }
ThreadScratch scratch_for(const SoftmaxBackward& args) { return {2, args.width}; }

}  // namespace

int64_t workspace_bytes(const Cpu& cpu, const SoftmaxForward& args) {
  return scratch_for(args).bytes(cpu);
}

int64_t workspace_bytes(const Cpu& cpu, const SoftmaxBackward& args) {
  return scratch_for(args).bytes(cpu);
}

void run(const Cpu& cpu, const SoftmaxForward& args) {
  const int64_t width = args.width;
  parallel_for(cpu, args.rows, width, [&](int64_t row) {
    Array y{scratch_for(args).get(cpu, 0), width};
    const ConstArray x = load_array(args.x, row * width, width, scratch_for(args).get(cpu, 1));
    const float maximum = shifted_exp(x, y);
    if (args.logarithm) {
      y = (x - maximum) - std::log(y.sum());
    } else {
      y /= y.sum();
    }
    store(args.y, row * width, width, y.data());
  });
}

void run(const Cpu& cpu, const SoftmaxBackward& args) {
  const int64_t width = args.width;
  parallel_for(cpu, args.rows, width, [&](int64_t row) {
    Array dx{scratch_for(args).get(cpu, 0), width};
    const ConstArray dy = load_array(args.dy, row * width, width, dx.data());
    Array y{scratch_for(args).get(cpu, 1), width};
    widen(args.y, row * width, width, y.data());
    if (args.logarithm) {
      exponentiate(y);
      dx = dy - y * dy.sum();
    } else {
      const float expected = (y * dy).sum();
      dx = y * (dy - expected);
    }
    store(args.dx, row * width, width, dx.data());
  });
}

}  // namespace hs::kernels
