#include "kernels/argmax.h"

#include <cmath>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

void run(const Cpu& cpu, const Argmax& args) {
  parallel_for(cpu, args.rows, args.width, [&](int64_t row) {
    float best = -INFINITY;
    int32_t best_column = INT32_MAX;
    for (int64_t first = 0; first < args.width; first += kRunSize) {
      Run scratch;
      const int64_t count = std::min(kRunSize, args.width - first);
      const float* x = load(args.x, row * args.width + first, count, scratch.data());
      for (int64_t i = 0; i < count; ++i) {
        const auto column = static_cast<int32_t>(first + i);
        if (!Argmax::beats(x[i], column, best, best_column)) continue;
        best = x[i];
        best_column = column;
      }
    }
    args.columns[row] = best_column;
  });
}

}  // namespace hs::kernels
