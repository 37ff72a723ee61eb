#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/report.cuh"
#include "kernels/gather.h"

namespace hs::kernels {

using namespace cuda;

void run(const Cuda& cuda, const Gather& args) {
  for_each_pack(cuda, "gather", args.size(), [args] __device__(int64_t index, int count) {
    const Pack y = generate([&](int i) -> float {
      if (i >= count) return 0;
      const int32_t source = args.sources[index + i] = args.source_of(index + i);
      if (source >= 0) return load(args.x, source, 1)[0];
      report(args.bad_index, args.indices[index + i], args.axis.length);
      return NAN;
    });
    store(args.y, index, count, y);
  });
}

}  // namespace hs::kernels
