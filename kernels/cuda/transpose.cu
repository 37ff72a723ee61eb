#include "kernels/cuda/elementwise.cuh"
#include "kernels/transpose.h"

namespace hs::kernels {

using namespace cuda;

void run(const Cuda& cuda, const Transpose& args) {
  for_each_pack(cuda, "transpose", args.size, [args] __device__(int64_t index, int count) {
    const auto source = [&](int64_t i) { return args.source(i); };
    store(args.y, index, count, gather(args.x, index, count, args.inner % kPack == 0, source));
  });
}

}  // namespace hs::kernels
