// One pass each way. Backward works the sigmoid out again, which is cheaper than storing it.
#include "kernels/cuda/each_pack.cuh"
#include "kernels/swiglu.h"

namespace hs::kernels {

using namespace cuda;

namespace {

/// A pack of one row's gates and values. `index` counts in rows that are padded to whole packs.
struct Gated {
  __device__ Gated(Input x, int64_t width, int64_t index) {
    const int64_t row = index / round_up(width, kPack);
    const int64_t column = index - row * round_up(width, kPack);
    count = valid(column, width);
    in_x = 2 * row * width + column;
    in_y = row * width + column;
    const RawPack fetched = fetch(x, in_x + width, count);
    gate = load(x, in_x, count);
    value = unpack(fetched, x.dtype);
    sigmoid = generate([&](int i) { return __fdividef(1, 1 + __expf(-gate[i])); });
  }

  int count;
  int64_t in_x;
  int64_t in_y;
  Pack gate;
  Pack value;
  Pack sigmoid;
};

}  // namespace

void run(const Cuda& cuda, const SwigluForward& args) {
  const int64_t size = args.rows * round_up(args.width, kPack);
  for_each_pack(cuda, "swiglu", size, [args] __device__(int64_t index, int) {
    const Gated x{args.x, args.width, index};
    store(args.y, x.in_y, x.count, x.gate * x.sigmoid * x.value);
  });
}

void run(const Cuda& cuda, const SwigluBackward& args) {
  const int64_t size = args.rows * round_up(args.width, kPack);
  for_each_pack(cuda, "swiglu backward", size, [args] __device__(int64_t index, int) {
    const Gated x{args.x, args.width, index};
    const Pack dy = load(args.dy, x.in_y, x.count);
    const Pack slope =
        generate([&](int i) { return x.sigmoid[i] * (1 + x.gate[i] * (1 - x.sigmoid[i])); });
    store(args.dx, x.in_x, x.count, dy * x.value * slope);
    store(args.dx, x.in_x + args.width, x.count, dy * x.gate * x.sigmoid);
  });
}

}  // namespace hs::kernels
