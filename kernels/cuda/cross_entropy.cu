// Each pass reads the logits once, in their own type. Probabilities are never stored.
#include <cuda_pipeline_primitives.h>
#include <algorithm>

#include "kernels/cross_entropy.h"
#include "kernels/cuda/nonlinearities.cuh"
#include "kernels/cuda/report.cuh"
#include "kernels/cuda/rows.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kTotalThreads = 1024;
// Two blocks of that size fit a multiprocessor of Hopper.
constexpr int kMostKeptBytes = 98 << 10;
// What a block must leave of its shared memory for the reductions along a row.
constexpr int kReductionBytes = 1 << 10;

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

  /// (softmax - one_hot) * weight, for the first `counted` of the `logits` at `column`.
  __device__ Pack gradient(LogSumExp all, float weight, const Pack& logits, int64_t column,
                           int counted) const {
    const float shift = -kLog2E * all.log_sum;
    Pack excess =
        generate([&](int i) { return fast_exp2((logits[i] - all.maximum) * kLog2E + shift); });
    const int hot = id_ - static_cast<int>(column);
    if (hot >= 0 && hot < kPack) {
      excess = excess + generate([&](int i) { return i == hot ? -1.0F : 0.0F; });
    }
    if (ignored_) return {};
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
  const float weight = args.weight(row.index);
  row.stream<Access>(p.logits, [&](int64_t column, int count, const RawPack& raw) {
    const Pack logits = unpack(raw, Access::type(p.logits.dtype));
    store<Access>(args.dlogits, row.offset + column, count,
                  target.gradient(all, weight, logits, column, valid(column, p.classes)));
  });
}

/// Starts to copy a half pack to shared memory.
template <class Access>
__device__ void keep_pack(uint4& to, Input from, int64_t index) {
  if constexpr (Access::kWhole) {
    __pipeline_memcpy_async(&to, static_cast<const uint16_t*>(from.data) + index, sizeof to);
  } else {
    const RawPack raw = fetch(from, index, kPack);
    to = {raw.words[0], raw.words[1], raw.words[2], raw.words[3]};
  }
}

/// The first `kept` columns of a half row are read once, all at a time, to shared memory. Each
/// thread takes from there only the packs that it asked for.
template <class Access>
__global__ void __launch_bounds__(kMaxRowThreads, 2)
    losses_and_gradients(CrossEntropyInPlace args, int kept) {
  extern __shared__ uint4 kept_packs[];
  await_earlier_kernels();
  const Classification& p = args.problem;
  const DType dtype = Access::type(p.logits.dtype);
  const Row row = row_of(p);
  const int packs = row.exists() ? kept / kPack : 0;
  uint4* keep = kept_packs + threadIdx.y * packs;
  const auto first = static_cast<int>(threadIdx.x);
  const auto stride = static_cast<int>(blockDim.x);
  for (int i = first; i < packs; i += stride) {
    keep_pack<Access>(keep[i], p.logits, row.offset + i * kPack);
  }
  __pipeline_commit();
  const Target target{p, row};
  __pipeline_wait_prior(0);

  // Calls `body(logits, column, count, counted)`. The kept columns are all classes.
  const auto visit = [&](const auto& body) {
#pragma unroll 2
    for (int i = first; i < packs; i += stride) {
      const uint4 w = keep[i];
      body(unpack({{w.x, w.y, w.z, w.w}}, dtype), i * kPack, kPack, kPack);
    }
    for (int64_t at = kept + first * kPack; at < row.width; at += stride * kPack) {
      const int count = Access::valid(at, row.width);
      body(load<Access>(p.logits, row.offset + at, count), at, count, valid(at, p.classes));
    }
  };
  RunningExponentials running;
  visit([&](const Pack& logits, int64_t, int, int counted) { running.add(logits, counted); });
  const LogSumExp all = target.totals(running.of_row());
  if (row.leads()) args.row_losses[row.index] = target.loss(p, all, args.bad_target);
  __syncthreads();  // the target's logit has been read
  visit([&](const Pack& logits, int64_t column, int count, int counted) {
    store<Access>(args.gradient(), row.offset + column, count,
                  target.gradient(all, args.weight, logits, column, counted));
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
  const int64_t bytes = std::min(kMostKeptBytes, cuda.shared_bytes - kReductionBytes);
  const int64_t room = is_half(p.logits.dtype) ? bytes / 2 / block.y : 0;
  const auto kept = static_cast<int>(std::min(p.classes, room) / kPack * kPack);
  const Grid grid{row_grid(p.rows, block), block, static_cast<int>(2 * kept * block.y)};
  with_access(p.width, {p.logits}, [&]<class Access>(Access) {
    start(cuda, "cross_entropy in place", losses_and_gradients<Access>, grid, args, kept);
  });
}

void run(const Cuda& cuda, const CrossEntropyTotal& args) {
  start(cuda, "cross_entropy total", total_loss, {1, kTotalThreads}, args);
}

}  // namespace hs::kernels
