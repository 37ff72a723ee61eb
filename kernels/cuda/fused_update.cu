// A block updates one chunk. Adam moves 28 bytes for each element, and 2 more for its shadow.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/fused_update.h"

namespace hs::kernels {

using namespace cuda;

namespace {

constexpr int kThreads = 256;

__device__ float4 widen(uint2 halves, DType dtype) {
  const Pack values = unpack({{halves.x, halves.y}}, dtype);
  return {values[0], values[1], values[2], values[3]};
}

template <class Arithmetic>
__global__ void __launch_bounds__(kThreads) fused_update(Arithmetic rule, UpdateOperands x) {
  await_earlier_kernels();
  const Chunk chunk = x.chunks.list[blockIdx.x];
  const OptimizerState optimizer = *x.optimizer;
  if (optimizer.skipped) return;
  const auto factors = rule.factors(x.parameters[chunk.parameter]);

  const auto* gradients = reinterpret_cast<const float4*>(x.gradients + chunk.begin);
  auto* masters = x.masters ? reinterpret_cast<float4*>(x.masters + chunk.begin) : nullptr;
  auto* halves = x.halves.data ? static_cast<uint2*>(x.halves.data) + chunk.begin / 4 : nullptr;
  auto* firsts = reinterpret_cast<float4*>(x.states[0] + chunk.state_begin);
  auto* seconds = reinterpret_cast<float4*>(x.states[1] + chunk.state_begin);

  for (auto i = static_cast<int>(threadIdx.x); i < chunk.size / 4; i += kThreads) {
    const float4 g = gradients[i];
    float4 m = Arithmetic::kStates > 0 ? firsts[i] : float4{};
    float4 v = Arithmetic::kStates > 1 ? seconds[i] : float4{};
    float4 w = masters ? masters[i] : widen(halves[i], x.halves.dtype);
    rule.update(factors, g.x * optimizer.gradient_factor, w.x, m.x, v.x);
    rule.update(factors, g.y * optimizer.gradient_factor, w.y, m.y, v.y);
    rule.update(factors, g.z * optimizer.gradient_factor, w.z, m.z, v.z);
    rule.update(factors, g.w * optimizer.gradient_factor, w.w, m.w, v.w);
    if (masters) masters[i] = w;
    if (Arithmetic::kStates > 0) firsts[i] = m;
    if (Arithmetic::kStates > 1) seconds[i] = v;
    if (halves) {
      halves[i] = {narrow_pair(w.x, w.y, x.halves.dtype), narrow_pair(w.z, w.w, x.halves.dtype)};
    }
  }
}

}  // namespace

void run(const Cuda& cuda, const FusedUpdate& args) {
  const auto blocks = static_cast<unsigned>(args.operands.chunks.count);
  if (blocks == 0) return;
  std::visit(
      [&]<class Arithmetic>(const Arithmetic& rule) {
        start(cuda, "update", fused_update<Arithmetic>, {blocks, kThreads}, rule, args.operands);
      },
      args.arithmetic);
}

}  // namespace hs::kernels
