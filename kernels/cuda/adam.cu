// One block works out the step's factors. Then one launch updates every parameter, moving 28 bytes
// for each element and 2 more for its shadow.
#include "kernels/adam.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) adam_factors(AdamFactors args) {
  await_earlier_kernels();
  if (threadIdx.x == 0) begin_step(args);
  __syncthreads();
  if (args.state->skipped) return;
  for (auto i = static_cast<int32_t>(threadIdx.x); i < args.active_count; i += kThreads) {
    begin_update(args.settings, args.state->lr, args.parameters[args.active[i]]);
  }
}

__device__ float4 widen(uint2 halves, DType dtype) {
  const Pack values = unpack({{halves.x, halves.y}}, dtype);
  return {values[0], values[1], values[2], values[3]};
}

__global__ void __launch_bounds__(kThreads) adam_update(AdamUpdate args) {
  await_earlier_kernels();
  const Chunk chunk = args.chunks.list[blockIdx.x];
  const AdamState state = *args.state;
  if (state.skipped) return;
  const AdamParameter parameter = args.parameters[chunk.parameter];
  const auto* gradients = reinterpret_cast<const float4*>(args.gradients + chunk.begin);
  auto* masters = args.masters ? reinterpret_cast<float4*>(args.masters + chunk.begin) : nullptr;
  auto* halves =
      args.halves.data ? static_cast<uint2*>(args.halves.data) + chunk.begin / 4 : nullptr;
  auto* first_moments = reinterpret_cast<float4*>(args.first_moments + chunk.moments);
  auto* second_moments = reinterpret_cast<float4*>(args.second_moments + chunk.moments);

  for (auto i = static_cast<int>(threadIdx.x); i < chunk.size / 4; i += kThreads) {
    const float4 g = gradients[i];
    float4 m = first_moments[i];
    float4 v = second_moments[i];
    float4 w = masters ? masters[i] : widen(halves[i], args.halves.dtype);
    update(args.settings, parameter, g.x * state.gradient_factor, w.x, m.x, v.x);
    update(args.settings, parameter, g.y * state.gradient_factor, w.y, m.y, v.y);
    update(args.settings, parameter, g.z * state.gradient_factor, w.z, m.z, v.z);
    update(args.settings, parameter, g.w * state.gradient_factor, w.w, m.w, v.w);
    if (masters) masters[i] = w;
    first_moments[i] = m;
    second_moments[i] = v;
    if (halves) {
      halves[i] = {narrow_pair(w.x, w.y, args.halves.dtype),
                   narrow_pair(w.z, w.w, args.halves.dtype)};
    }
  }
}

}  // namespace

void run(const Cuda& cuda, const AdamFactors& args) {
  start(cuda, "adam factors", adam_factors, {1, kThreads}, args);
}

void run(const Cuda& cuda, const AdamUpdate& args) {
  if (args.chunks.count == 0) return;
  start(cuda, "adam", adam_update, {static_cast<unsigned>(args.chunks.count), kThreads}, args);
}

}  // namespace hs::kernels
