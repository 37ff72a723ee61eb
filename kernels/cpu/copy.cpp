#include "kernels/copy.h"

#include <cstring>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

void run(const Cpu& cpu, const CopyBytes& args) {
  constexpr int64_t kShare = 1 << 18;
  parallel_for(cpu, ceil_div(args.bytes, kShare), kShare, [&](int64_t i) {
    std::memcpy(static_cast<std::byte*>(args.to) + i * kShare,
                static_cast<const std::byte*>(args.from) + i * kShare,
                std::min(kShare, args.bytes - i * kShare));
  });
}

void run(const Cpu& /*cpu*/, const FillBytes& args) {
  if (args.bytes > 0) std::memset(args.to, args.value, args.bytes);
}

void run(const Cpu& cpu, const Convert& args) {
  for_each_run(cpu, args.size, [&](int64_t offset, int64_t count) {
    Run y;
    const float* x = load(args.x, offset, count, y.data());
    for (int64_t i = 0; i < count; ++i) y[i] = args.scale * x[i];
    store(args.y, offset, count, y.data());
  });
}

void run(const Cpu& cpu, const Fill& args) {
  Run values;
  values.fill(args.value);
  for_each_run(cpu, args.size,
               [&](int64_t offset, int64_t count) { store(args.y, offset, count, values.data()); });
}

}  // namespace hs::kernels
