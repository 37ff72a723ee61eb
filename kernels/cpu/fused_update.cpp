#include "kernels/fused_update.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/stored.h"

namespace hs::kernels {

using namespace cpu;

namespace {

/// `rule` is a copy, so that the compiler knows that no store changes it.
template <class Arithmetic>
void update_chunk(const Arithmetic rule, const UpdateOperands& x, const Chunk chunk) {
  const auto factors = rule.factors(x.parameters[chunk.parameter]);
  const float gradient_factor = x.optimizer->gradient_factor;

  const UpdateDithers dithers{*x.optimizer, chunk.begin};

  std::array<std::array<float, kChunkSize>, 4> scratch;
  const float* gradients = load(x.gradients, chunk.begin, chunk.size, scratch[0].data());
  float* weights = decode(x.weights, chunk.begin, chunk.size, scratch[1].data());
  float* firsts = decode(x.states[0], chunk.state_begin, chunk.size, scratch[2].data());
  float* seconds = decode(x.states[1], chunk.state_begin, chunk.size, scratch[3].data());
#pragma omp simd
  for (int64_t i = 0; i < chunk.size; ++i) {
    rule.update(factors, gradients[i] * gradient_factor, weights[i], firsts[i], seconds[i]);
  }
  encode(x.weights, chunk.begin, chunk.size, weights, dithers.weights);
  store(x.shadows, chunk.begin, chunk.size, weights);
  encode(x.states[0], chunk.state_begin, chunk.size, firsts, dithers.states[0]);
  encode(x.states[1], chunk.state_begin, chunk.size, seconds, dithers.states[1]);
}

}  // namespace

void run(const Cpu& cpu, const FusedUpdate& args) {
  if (args.first.optimizer->skipped) return;
  for (const UpdateOperands& x : {args.first, args.second}) {
    vectorized_for(cpu, x.chunks.count, kChunkSize, [&](int64_t index) {
      std::visit([&](const auto& rule) { update_chunk(rule, x, x.chunks.list[index]); },
                 args.arithmetic);
    });
  }
}

}  // namespace hs::kernels
