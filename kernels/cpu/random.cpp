#include "kernels/random.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

void run(const Cpu& cpu, const FillNormal& args) {
  for_each_run(cpu, args.size, [&](int64_t offset, int64_t count) {
    Run y;
    for (int64_t i = 0; i < count; ++i) {
      y[i] = args.deviation * random_normal(args.key->key, offset + i);
    }
    store(args.y, offset, count, y.data());
  });
}

void run(const Cpu& cpu, const Dropout& args) {
  const DropoutMask mask{args.key, args.rate};
  for_each_run(cpu, args.size, [&](int64_t offset, int64_t count) {
    Run y;
    const float* x = load(args.x, offset, count, y.data());
    for (int64_t i = 0; i < count; ++i) y[i] = x[i] * mask(offset + i);
    store(args.y, offset, count, y.data());
  });
}

}  // namespace hs::kernels
