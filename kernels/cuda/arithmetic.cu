#include "kernels/arithmetic.h"
#include "kernels/cuda/elementwise.cuh"

namespace hs::kernels {

using namespace cuda;

void run(const Cuda& cuda, const Binary& args) {
  const bool consecutive = args.period == args.size || args.period % kPack == 0;
  for_each_pack(cuda, "binary", args.size, [=] __device__(int64_t index, int count) {
    const RawPack fetched = fetch(args.a, index, count);
    const Pack b = gather(args.b, index, count, consecutive,
                          [&](int64_t i) { return i < args.period ? i : i % args.period; });
    const Pack a = unpack(fetched, args.a.dtype);
    store(args.y, index, count, args.op == BinaryOp::add ? a + b : a * b);
  });
}

}  // namespace hs::kernels
