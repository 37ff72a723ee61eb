#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/each_pack.cuh"
#include "kernels/random.h"

namespace hs::kernels {

using namespace cuda;

void run(const Cuda& cuda, const DrawKey& draw) { on_one_thread(cuda, "draw key", draw); }

void run(const Cuda& cuda, const FillNormal& args) {
  for_each_pack(cuda, "randn", args.size, [args] __device__(int64_t index, int count) {
    const Pack normal = generate([&](int i) { return random_normal(args.key->key, index + i); });
    store(args.y, index, count, normal * args.deviation);
  });
}

void run(const Cuda& cuda, const Dropout& args) {
  for_each_pack(cuda, "dropout", args.size, [args] __device__(int64_t index, int count) {
    const RawPack x = fetch(args.x, index, count);
    const Pack kept = mask_at({args.key, args.rate}, WholePacks::start(index));
    store(args.y, index, count, unpack(x, args.x.dtype) * kept);
  });
}

}  // namespace hs::kernels
