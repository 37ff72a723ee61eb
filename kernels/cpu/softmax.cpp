#include "kernels/softmax.h"

#include <cmath>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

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
  vectorized_for(cpu, args.rows, width, [&](int64_t row) {
    float* y = scratch_for(args).get(cpu, 0);
    const float* x = load(args.x, row * width, width, scratch_for(args).get(cpu, 1));
    const float maximum = maximum_of(width, x);
    const float total = exponentiate(width, x, maximum, y);
    if (args.logarithm) {
      const float log_total = std::log(total);
      each(width, [=](int64_t i) { y[i] = (x[i] - maximum) - log_total; });
    } else {
      each(width, [=](int64_t i) { y[i] /= total; });
    }
    store(args.y, row * width, width, y);
  });
}

void run(const Cpu& cpu, const SoftmaxBackward& args) {
  const int64_t width = args.width;
  vectorized_for(cpu, args.rows, width, [&](int64_t row) {
    float* dx = scratch_for(args).get(cpu, 0);
    const float* dy = load(args.dy, row * width, width, dx);
    const float* y = load(args.y, row * width, width, scratch_for(args).get(cpu, 1));
    if (args.logarithm) {
      const float total = sum(width, dy);
      each(width, [=](int64_t i) { dx[i] = dy[i] - exponential(y[i]) * total; });
    } else {
      const float expected = dot(width, y, dy);
      each(width, [=](int64_t i) { dx[i] = y[i] * (dy[i] - expected); });
    }
    store(args.dx, row * width, width, dx);
  });
}

}  // namespace hs::kernels
