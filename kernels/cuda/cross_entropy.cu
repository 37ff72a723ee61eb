// Each pass reads the logits once, in their own type. Probabilities are never stored.
#include <algorithm>

#include "kernels/cross_entropy.h"
#include "kernels/cuda/nonlinearities.cuh"
#include "kernels/cuda/report.cuh"
#include "kernels/cuda/rows.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kTotalThreads = 1024;
// Two blocks of that size fit a multiprocessor of Hopper, and one fits any since Ampere.
constexpr int64_t kMostKeptBytes = 98 << 10;

__device__ Row row_of(const Classification& p) { return {blockIdx.x, p.rows, p.width}; }

/// What the leading thread of a row needs for its loss, asked for before the row is read.
class Target {
 public:
  __device__ Target(const Classification& p, const Row& row)
      : id_(row.exists() ? p.targets[row.index] : p.ignored_target),
        ignored_(id_ == p.ignored_target),
        in_range_(id_ >= 0 && id_ < p.classes),
        logit_(fetch(p.logits, row.offset + id_, row.leads() && in_range_ ? 1 : 0)) {}

  __device__ LogSumExp totals(const Exponentials& all) const {
    return {all.maximum, in_range_ ? logf(all.sum) : NAN};
  }

  __device__ float loss(const Classification& p, LogSumExp all, BadIndex* bad_target) const {
    if (ignored_) return 0;
    if (!in_range_) report(bad_target, id_, p.classes);
    return (all.maximum - unpack(logit_, p.logits.dtype)[0]) + all.log_sum;
  }

  /// (softmax - one_hot) * weight, for the pack of `logits` at `column`.
  __device__ Pack gradient(const Classification& p, LogSumExp all, float weight, const Pack& logits,
                           int64_t column) const {
    const float shift = -kLog2E * all.log_sum;
    Pack excess =
        generate([&](int i) { return fast_exp2((logits[i] - all.maximum) * kLog2E + shift); });
    const int hot = id_ - static_cast<int>(column);
    if (hot >= 0 && hot < kPack)
      excess = excess + generate([&](int i) { return i == hot ? -1.0F : 0.0F; });
    const int counted = ignored_ ? 0 : valid(column, p.classes);
    if (counted == kPack) return excess * weight;
    return generate([&](int i) { return i < counted ? excess[i] * weight : 0; });
  }

 private:
  int32_t id_;
  bool ignored_;
  bool in_range_;
  RawPack logit_;
};

template <class Access>
__global__ void __launch_bounds__(kMaxRowThreads) row_losses(CrossEntropyForward args) {
  await_earlier_kernels();
  const Classification& p = args.problem;
  const Row row = row_of(p);
  const Target target{p, row};
  RunningExponentials running;
  row.stream<Access>(p.logits, [&](int64_t column, int, const RawPack& raw) {
    running.add(unpack(raw, Access::type(p.logits.dtype)), valid(column, p.classes));
  });
  const LogSumExp all = target.totals(running.of_row());
  if (!row.leads()) return;
  args.row_totals[row.index] = all;
  args.row_losses[row.index] = target.loss(p, all, args.bad_target);
}

template <class Access>
__global__ void __launch_bounds__(kMaxRowThreads) logit_gradients(CrossEntropyBackward args) {
  await_earlier_kernels();
  const Classification& p = args.problem;
  const Row row = row_of(p);
  if (!row.exists()) return;
  const Target target{p, row};
  const LogSumExp all = args.row_totals[row.index];
  const float weight = *args.dloss * *args.row_weight;
  row.stream<Access>(p.logits, [&](int64_t column, int count, const RawPack& raw) {
    const Pack logits = unpack(raw, Access::type(p.logits.dtype));
    store<Access>(args.dlogits, row.offset + column, count,
                  target.gradient(p, all, weight, logits, column));
  });
}

/// The first `kept` columns of a half row wait in shared memory for its totals. Each thread takes
/// back only the packs that it put there.
template <class Access>
__global__ void __launch_bounds__(kMaxRowThreads, 2)
    losses_and_gradients(CrossEntropyInPlace args, int64_t kept) {
  extern __shared__ uint4 kept_packs[];
  await_earlier_kernels();
  const Classification& p = args.problem;
  const DType dtype = Access::type(p.logits.dtype);
  const Row row = row_of(p);
  uint4* keep = kept_packs + threadIdx.y * kept / kPack;
  const Target target{p, row};
  RunningExponentials running;
  row.stream<Access>(p.logits, [&](int64_t column, int, const RawPack& raw) {
    const uint32_t* w = raw.words;
    if (column < kept) keep[column / kPack] = {w[0], w[1], w[2], w[3]};
    running.add(unpack(raw, dtype), valid(column, p.classes));
  });
  const LogSumExp all = target.totals(running.of_row());
  if (row.leads()) args.row_losses[row.index] = target.loss(p, all, args.bad_target);
  __syncthreads();  // the target's logit has been read

  row.for_each_pack([&](int64_t column, int count) {
    const uint4 w = column < kept ? keep[column / kPack] : uint4{};
    const RawPack raw = column < kept ? RawPack{{w.x, w.y, w.z, w.w}}
                                      : fetch<Access>(p.logits, row.offset + column, count);
    store<Access>(args.gradient(), row.offset + column, count,
                  target.gradient(p, all, args.weight, unpack(raw, dtype), column));
  });
}

__global__ void __launch_bounds__(kTotalThreads) total_loss(CrossEntropyTotal args) {
  await_earlier_kernels();
  float2 partial{};  // loss, counted rows
#pragma unroll 4
  for (int64_t row = threadIdx.x; row < args.rows; row += kTotalThreads) {
    partial.x += args.row_losses[row];
    partial.y += args.targets[row] != args.ignored_target ? 1 : 0;
  }
  const float2 all = row_sum(partial);
  if (threadIdx.x != 0) return;
  const float divisor = args.mean && all.y > 0 ? all.y : 1;
  *args.row_weight = 1 / divisor;
  *args.loss = all.x / divisor;
}

}  // namespace

void run(const Cuda& cuda, const CrossEntropyForward& args) {
  const Classification& p = args.problem;
  with_access(p.width, {p.logits}, [&]<class Access>(Access) {
    for_each_row(cuda, "cross_entropy", row_losses<Access>, args, p.rows, p.width);
  });
}

void run(const Cuda& cuda, const CrossEntropyBackward& args) {
  const Classification& p = args.problem;
  with_access(p.width, {p.logits, as_input(args.dlogits)}, [&]<class Access>(Access) {
    for_each_row(cuda, "cross_entropy backward", logit_gradients<Access>, args, p.rows, p.width);
  });
}

void run(const Cuda& cuda, const CrossEntropyInPlace& args) {
  const Classification& p = args.problem;
  const dim3 block = row_block(p.width, kPacksInFlight);
  const int64_t room = is_half(p.logits.dtype) ? kMostKeptBytes / 2 / block.y : 0;
  const int64_t kept = std::min(p.width, room) / kPack * kPack;
  const Grid grid{row_grid(p.rows, block), block, static_cast<int>(2 * kept * block.y)};
  with_access(p.width, {p.logits}, [&]<class Access>(Access) {
    start(cuda, "cross_entropy in place", losses_and_gradients<Access>, grid, args, kept);
  });
}

void run(const Cuda& cuda, const CrossEntropyTotal& args) {
  start(cuda, "cross_entropy total", total_loss, {1, kTotalThreads}, args);
}

}  // namespace hs::kernels
