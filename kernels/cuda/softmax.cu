// Each row is read twice; the second read comes from the cache.
#include "kernels/cuda/rows.cuh"
#include "kernels/softmax.h"

namespace hs::kernels {

using namespace cuda;

namespace {

__global__ void __launch_bounds__(kMaxRowThreads) softmax_forward(SoftmaxForward args) {
  await_earlier_kernels();
  const Row row{blockIdx.x, args.rows, args.width};
  RunningExponentials running;
  row.for_each_pack([&](int64_t column, int count) {
    running.add(load(args.x, row.offset + column, count), count);
  });
  const Exponentials all = running.of_row();
  row.for_each_pack([&](int64_t column, int count) {
    const Pack x = load(args.x, row.offset + column, count);
    const Pack y = generate([&](int i) { return __expf(x[i] - all.maximum); });
    store(args.y, row.offset + column, count, y * (1 / all.sum));
  });
}

__global__ void __launch_bounds__(kMaxRowThreads) softmax_backward(SoftmaxBackward args) {
  await_earlier_kernels();
  const Row row{blockIdx.x, args.rows, args.width};
  float partial = 0;
  row.for_each_pack([&](int64_t column, int count) {
    const int64_t at = row.offset + column;
    partial += total(load(args.y, at, count) * load(args.dy, at, count));
  });
  const float expected = row_sum(partial);
  row.for_each_pack([&](int64_t column, int count) {
    const int64_t at = row.offset + column;
    const Pack dy = load(args.dy, at, count);
    const Pack centered = generate([&](int i) { return dy[i] - expected; });
    store(args.dx, at, count, load(args.y, at, count) * centered);
  });
}

}  // namespace

void run(const Cuda& cuda, const SoftmaxForward& args) {
  for_each_row(cuda, "softmax", softmax_forward, args, args.rows, args.width);
}

void run(const Cuda& cuda, const SoftmaxBackward& args) {
  for_each_row(cuda, "softmax backward", softmax_backward, args, args.rows, args.width);
}

}  // namespace hs::kernels
