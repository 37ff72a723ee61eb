#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/gradient_norm.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kChunkThreads = kChunkSize / kPack / kPacksInFlight;
constexpr int kTotalThreads = 1024;

__global__ void __launch_bounds__(kChunkThreads) chunk_squares(SumSquares args) {
  await_earlier_kernels();
  const bool is_first = blockIdx.x < args.first.chunks.count;
  const SumSquares::Part part = is_first ? args.first : args.second;
  const int64_t index = blockIdx.x - (is_first ? 0 : args.first.chunks.count);
  const Chunk chunk = part.chunks.list[index];
  const float unscale = args.loss_scale ? 1 / *args.loss_scale : 1;
  const Output gradients{part.gradients.data, part.gradients.dtype};
  const auto at = [](int i) { return (i * kChunkThreads + static_cast<int>(threadIdx.x)) * kPack; };
  const auto count = [&](int i) { return WholePacks::valid(at(i), chunk.size); };
  RawPack raw[kPacksInFlight];
#pragma unroll
  for (int i = 0; i < kPacksInFlight; ++i) {
    raw[i] = fetch<WholePacks>({gradients.data, gradients.dtype}, chunk.begin + at(i), count(i));
  }
  float partial = 0;
#pragma unroll
  for (int i = 0; i < kPacksInFlight; ++i) {
    const Pack g = unpack(raw[i], gradients.dtype) * unscale;
    partial += total(g * g);
    if (args.unscale_in_place) store<WholePacks>(gradients, chunk.begin + at(i), count(i), g);
  }
  const float sum = row_sum(partial);
  if (threadIdx.x == 0) part.sums[index] = {sum, chunk.parameter};
}

__global__ void __launch_bounds__(kTotalThreads) total_norm(TotalNorm args) {
  await_earlier_kernels();
  __shared__ int32_t first_non_finite;
  if (threadIdx.x == 0) first_non_finite = kNoParameter;
  __syncthreads();
  float partial = 0;
  int32_t first = kNoParameter;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < args.count; i += kTotalThreads) {
    const ChunkSum sum = args.sums[i];
    partial += sum.squares;
    if (!isfinite(sum.squares)) first = min(first, sum.parameter);
  }
  if (first != kNoParameter) atomicMin(&first_non_finite, first);
  const float sum = row_sum(partial);  // its barriers also complete first_non_finite
  if (threadIdx.x == 0) *args.report = {sqrtf(sum), first_non_finite};
}

}  // namespace

void run(const Cuda& cuda, const SumSquares& args) {
  const auto chunks = static_cast<unsigned>(args.first.chunks.count + args.second.chunks.count);
  if (chunks > 0) start(cuda, "gradient norm", chunk_squares, {chunks, kChunkThreads}, args);
}

void run(const Cuda& cuda, const TotalNorm& args) {
  start(cuda, "gradient norm", total_norm, {1, kTotalThreads}, args);
}

void run(const Cuda& cuda, const MergeReports& merge) {
  on_one_thread(cuda, "merge reports", merge);
}

}  // namespace hs::kernels
