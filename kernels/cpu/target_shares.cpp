#include "kernels/target_shares.h"

#include <algorithm>

namespace hs::kernels {

void run(const Cpu& /*cpu*/, const CountTargets& args) {
  for (int64_t part = 0; part < args.parts; ++part) {
    const int32_t* first = args.targets + part * args.part_size;
    const int64_t ignored = std::count(first, first + args.part_size, args.ignored_target);
    args.counts[part] = static_cast<float>(args.part_size - ignored);
  }
}

}  // namespace hs::kernels
