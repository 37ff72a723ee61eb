#include "kernels/rope.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

ThreadScratch scratch_for(const QkvShape& shape) { return {1, shape.packed_width()}; }

}  // namespace

int64_t workspace_bytes(const Cpu& cpu, const Rope& args) {
  return scratch_for(args.shape).bytes(cpu);
}

void run(const Cpu& cpu, const Rope& args) {
  const QkvShape& s = args.shape;
  const int64_t width = s.packed_width();
  const int64_t half = s.head_size / 2;
  parallel_for(cpu, s.tokens(), width, [&](int64_t token) {
    float* row = scratch_for(s).get(cpu, 0);
    widen(args.x, token * width, width, row);
    for (int64_t pair = 0; pair < half; ++pair) {
      const float angle = args.angle(token, pair);
      const float cosine = std::cos(angle);
      const float sine = std::sin(angle);
      for (int64_t head = 0; args.rotates(head); ++head) {
        float* at = row + head * s.head_size + pair;
        const float first = at[0];
        at[0] = first * cosine - at[half] * sine;
        at[half] = at[half] * cosine + first * sine;
      }
    }
    store(args.y, token * width, width, row);
  });
}

}  // namespace hs::kernels
