#include "kernels/arithmetic.h"
#include "kernels/cuda/elementwise.cuh"

namespace hs::kernels {

using namespace cuda;

void run(const Cuda& cuda, const Binary& args) {
  const bool consecutive = args.period == args.size || args.period % kPack == 0;
  for_each_pack(cuda, "binary", args.size, [=] __device__(int64_t index, int count) {
    const RawPack fetched = fetch(args.a, index, count);
    const float scalar = args.period == 1 ? load(args.b, 0, 1)[0] : 0;
    const auto source = [&](int64_t i) { return i < args.period ? i : i % args.period; };
    const Pack b = args.period == 1 ? generate([&](int) { return scalar; })
                                    : gather(args.b, index, count, consecutive, source);
    const Pack a = unpack(fetched, args.a.dtype);
    store(args.y, index, count, args.op == BinaryOp::add ? a + b : a * b);
  });
}

}  // namespace hs::kernels
