#include "kernels/fused_update.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

/// `rule` is a copy, so that the compiler knows that no store changes it.
template <class Arithmetic>
void update_chunk(const Arithmetic rule, const UpdateOperands& x, const Chunk chunk) {
  const auto factors = rule.factors(x.parameters[chunk.parameter]);
  const float gradient_factor = x.optimizer->gradient_factor;

  std::array<float, kChunkSize> widened;
  float* weights = x.masters ? x.masters + chunk.begin : widened.data();
  if (!x.masters) widen(as_input(x.halves), chunk.begin, chunk.size, weights);
#pragma omp simd
  for (int64_t i = 0; i < chunk.size; ++i) {
    float unused = 0;
    rule.update(factors, x.gradients[chunk.begin + i] * gradient_factor, weights[i],
                Arithmetic::kStates > 0 ? x.states[0][chunk.state_begin + i] : unused,
                Arithmetic::kStates > 1 ? x.states[1][chunk.state_begin + i] : unused);
  }
  store(x.halves, chunk.begin, chunk.size, weights);
}

}  // namespace

void run(const Cpu& cpu, const FusedUpdate& args) {
  const UpdateOperands& x = args.operands;
  if (x.optimizer->skipped) return;
  vectorized_for(cpu, x.chunks.count, kChunkSize, [&](int64_t index) {
    std::visit([&](const auto& rule) { update_chunk(rule, x, x.chunks.list[index]); },
               args.arithmetic);
  });
}

}  // namespace hs::kernels
