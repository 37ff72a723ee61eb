#include "kernels/gather.h"

#include <atomic>
#include <cmath>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

void run(const Cpu& cpu, const Gather& args) {
  for_each_run(cpu, args.size(), [&](int64_t offset, int64_t count) {
    Run y;
    for (int64_t i = 0; i < count; ++i) {
      const int32_t source = args.sources[offset + i] = args.source_of(offset + i);
      if (source >= 0) {
        widen(args.x, source, 1, &y[i]);
        continue;
      }
      y[i] = NAN;
      std::atomic_ref{*args.bad_index}.store(
          {args.indices[offset + i], static_cast<int32_t>(args.axis.length - 1)});
    }
    store(args.y, offset, count, y.data());
  });
}

}  // namespace hs::kernels
