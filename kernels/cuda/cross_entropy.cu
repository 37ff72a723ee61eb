// Each pass reads the logits once, in their own type. Probabilities are never stored.
#include "kernels/cross_entropy.h"
#include "kernels/cuda/report.cuh"
#include "kernels/cuda/rows.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kTotalThreads = 1024;

__global__ void __launch_bounds__(kMaxRowThreads) row_losses(CrossEntropyForward args) {
  const Classification& p = args.problem;
  Row row{blockIdx.x, p.rows, p.classes};
  row.offset = row.index * p.width;
  const int32_t target = row.leads() ? p.targets[row.index] : p.ignored_target;
  const bool in_range = target >= 0 && target < p.classes;
  const RawPack chosen = fetch(p.logits, row.offset + target, row.leads() && in_range ? 1 : 0);
  const Exponentials all = row_exponentials(p.logits, row);
  if (!row.leads()) return;

  const bool ignored = target == p.ignored_target;
  if (!ignored && !in_range) report(args.bad_target, target, p.classes);
  const float log_sum = in_range ? logf(all.sum) : NAN;
  args.row_totals[row.index] = {all.maximum, log_sum};
  args.row_losses[row.index] =
      ignored ? 0 : (all.maximum - unpack(chosen, p.logits.dtype)[0]) + log_sum;
}

__global__ void __launch_bounds__(kTotalThreads) total_loss(CrossEntropyForward args) {
  const Classification& p = args.problem;
  float2 partial{};  // loss, counted rows
#pragma unroll 4
  for (int64_t row = threadIdx.x; row < p.rows; row += kTotalThreads) {
    partial.x += args.row_losses[row];
    partial.y += p.targets[row] != p.ignored_target ? 1 : 0;
  }
  const float2 all = row_sum(partial);
  if (threadIdx.x != 0) return;
  const float divisor = args.mean && all.y > 0 ? all.y : 1;
  *args.row_weight = 1 / divisor;
  *args.loss = all.x / divisor;
}

__global__ void __launch_bounds__(kMaxRowThreads) logit_gradients(CrossEntropyBackward args) {
  const Classification& p = args.problem;
  const Row row{blockIdx.x, p.rows, p.width};
  if (!row.exists()) return;
  const int32_t target = p.targets[row.index];
  const LogSumExp all = args.row_totals[row.index];
  const float weight = *args.dloss * *args.row_weight;
  row.for_each_pack([&](int64_t column, int count) {
    const Pack logits = load(p.logits, row.offset + column, count);
    const int hot = target - static_cast<int>(column);
    const int counted = target == p.ignored_target ? 0 : valid(column, p.classes);
    store(args.dlogits, row.offset + column, count, generate([&](int i) {
            const float probability = __expf((logits[i] - all.maximum) - all.log_sum);
            return i < counted ? (probability - (i == hot ? 1.0F : 0.0F)) * weight : 0;
          }));
  });
}

}  // namespace

void run(const Cuda& cuda, const CrossEntropyForward& args) {
  for_each_row(cuda, "cross_entropy", row_losses, args, args.problem.rows, args.problem.classes);
  total_loss<<<1, kTotalThreads, 0, cuda.stream>>>(args);
  check_launch("cross_entropy total");
}

void run(const Cuda& cuda, const CrossEntropyBackward& args) {
  const Classification& p = args.problem;
  for_each_row(cuda, "cross_entropy backward", logit_gradients, args, p.rows, p.width);
}

}  // namespace hs::kernels
