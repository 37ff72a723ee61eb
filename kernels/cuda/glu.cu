// One pass each way. Backward works the sigmoid out again, which is cheaper than storing it.
#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/gate.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

/// A pack of one row's gates and values. `index` counts in rows that are padded to whole packs.
struct Gated {
  __device__ Gated(GateFunction f, Input x, int64_t width, int64_t index) {
    const int64_t row = index / round_up(width, kPack);
    const int64_t column = index - row * round_up(width, kPack);
    count = valid(column, width);
    in_x = 2 * row * width + column;
    in_y = row * width + column;
    const RawPack fetched = fetch(x, in_x + width, count);
    const Pack gates = load(x, in_x, count);
    value = unpack(fetched, x.dtype);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const Tangent tangent = gate_at(f, gates[i]);
      gate[i] = tangent.value;
      derivative[i] = tangent.derivative;
    }
  }

  int count;
  int64_t in_x;
  int64_t in_y;
  Pack value;
  Pack gate;  // after f
  Pack derivative;
};

}  // namespace

void run(const Cuda& cuda, const GluForward& args) {
  const int64_t size = args.rows * round_up(args.width, kPack);
  for_each_pack(cuda, "glu", size, [args] __device__(int64_t index, int) {
    const Gated x{args.f, args.x, args.width, index};
    store(args.y, x.in_y, x.count, x.gate * x.value);
  });
}

void run(const Cuda& cuda, const GluBackward& args) {
  const int64_t size = args.rows * round_up(args.width, kPack);
  for_each_pack(cuda, "glu backward", size, [args] __device__(int64_t index, int) {
    const Gated x{args.f, args.x, args.width, index};
    const Pack dy = load(args.dy, x.in_y, x.count);
    store(args.dx, x.in_x, x.count, dy * x.value * x.derivative);
    store(args.dx, x.in_x + args.width, x.count, dy * x.gate);
  });
}

}  // namespace hs::kernels
