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
  const float log_sum = logf(all.sum);
  const float share = 1 / all.sum;
  row.for_each_pack([&](int64_t column, int count) {
    const Pack x = load(args.x, row.offset + column, count);
    const Pack y = generate([&](int i) {
      const float shifted = x[i] - all.maximum;
      return args.logarithm ? shifted - log_sum : __expf(shifted) * share;
    });
    store(args.y, row.offset + column, count, y);
  });
}

__global__ void __launch_bounds__(kMaxRowThreads) softmax_backward(SoftmaxBackward args) {
  await_earlier_kernels();
  const Row row{blockIdx.x, args.rows, args.width};
  float partial = 0;
  row.for_each_pack([&](int64_t column, int count) {
    const int64_t at = row.offset + column;
    const Pack dy = load(args.dy, at, count);
    partial += total(args.logarithm ? dy : load(args.y, at, count) * dy);
  });
  const float expected = row_sum(partial);
  row.for_each_pack([&](int64_t column, int count) {
    const int64_t at = row.offset + column;
    const Pack dy = load(args.dy, at, count);
    const Pack y = load(args.y, at, count);
    store(args.dx, at, count, generate([&](int i) {
            return args.logarithm ? dy[i] - __expf(y[i]) * expected : y[i] * (dy[i] - expected);
          }));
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
