#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/gradient_norm.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kChunkThreads = 256;
constexpr int kTotalThreads = 1024;

__global__ void __launch_bounds__(kChunkThreads) chunk_squares(GradientNorm args, float* squares) {
  await_earlier_kernels();
  constexpr int kInFlight = kChunkSize / 4 / kChunkThreads;
  const Chunk chunk = args.chunks.list[blockIdx.x];
  const float unscale = args.loss_scale ? 1 / *args.loss_scale : 1;
  auto* gradients = reinterpret_cast<float4*>(args.gradients + chunk.begin);
  float4 loaded[kInFlight];
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) {
    const int at = i * kChunkThreads + static_cast<int>(threadIdx.x);
    loaded[i] = at * 4 < chunk.size ? gradients[at] : float4{};
  }
  float partial = 0;
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) {
    const int at = i * kChunkThreads + static_cast<int>(threadIdx.x);
    const float4 g{loaded[i].x * unscale, loaded[i].y * unscale, loaded[i].z * unscale,
                   loaded[i].w * unscale};
    partial += (g.x * g.x + g.y * g.y) + (g.z * g.z + g.w * g.w);
    if (args.unscale_in_place && at * 4 < chunk.size) gradients[at] = g;
  }
  const float sum = row_sum(partial);
  if (threadIdx.x == 0) squares[blockIdx.x] = sum;
}

__global__ void __launch_bounds__(kTotalThreads)
    total_norm(GradientNorm args, const float* squares) {
  await_earlier_kernels();
  __shared__ int32_t first_non_finite;
  if (threadIdx.x == 0) first_non_finite = kNoParameter;
  __syncthreads();
  float partial = 0;
  for (int64_t i = threadIdx.x; i < args.chunks.count; i += kTotalThreads) {
    partial += squares[i];
    if (!isfinite(squares[i])) atomicMin(&first_non_finite, args.chunks.list[i].parameter);
  }
  const float sum = row_sum(partial);  // its barriers also complete first_non_finite
  if (threadIdx.x == 0) *args.report = {sqrtf(sum), first_non_finite};
}

}  // namespace

int64_t workspace_bytes(const Cuda& /*cuda*/, const GradientNorm& args) {
  return args.chunks.count * 4;
}

void run(const Cuda& cuda, const GradientNorm& args) {
  auto* squares = reinterpret_cast<float*>(cuda.workspace);
  const auto chunks = static_cast<unsigned>(args.chunks.count);
  if (chunks > 0) {
    start(cuda, "gradient norm", chunk_squares, {chunks, kChunkThreads}, args, squares);
  }
  start(cuda, "gradient norm", total_norm, {1, kTotalThreads}, args, squares);
}

void run(const Cuda& cuda, const MergeReports& merge) {
  on_one_thread(cuda, "merge reports", merge);
}

}  // namespace hs::kernels
