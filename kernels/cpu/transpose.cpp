#include "kernels/transpose.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

void run(const Cpu& cpu, const Transpose& args) {
  for_each_run(cpu, args.size, [&](int64_t offset, int64_t count) {
    Run y;
    for (int64_t done = 0; done < count;) {
      const int64_t consecutive = std::min(count - done, args.inner - (offset + done) % args.inner);
      widen(args.x, args.source(offset + done), consecutive, &y[done]);
      done += consecutive;
    }
    store(args.y, offset, count, y.data());
  });
}

}  // namespace hs::kernels
