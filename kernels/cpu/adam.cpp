#include "kernels/adam.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

void run(const Cpu& /*cpu*/, const AdamFactors& args) {
  begin_step(args);
  if (args.state->skipped) return;
  for (int32_t i = 0; i < args.active_count; ++i) {
    begin_update(args.settings, args.state->lr, args.parameters[args.active[i]]);
  }
}

void run(const Cpu& cpu, const AdamUpdate& args) {
  if (args.state->skipped) return;
  parallel_for(cpu, args.chunks.count, kChunkSize, [&](int64_t index) {
    const Chunk chunk = args.chunks.list[index];
    const AdamSettings settings = args.settings;
    const AdamParameter parameter = args.parameters[chunk.parameter];
    const float factor = args.state->gradient_factor;
    std::array<float, kChunkSize> widened;
    float* weights = args.masters ? args.masters + chunk.begin : widened.data();
    if (!args.masters)
      widen({args.halves.data, args.halves.dtype}, chunk.begin, chunk.size, weights);
#pragma omp simd
    for (int64_t i = 0; i < chunk.size; ++i) {
      update(settings, parameter, args.gradients[chunk.begin + i] * factor, weights[i],
             args.first_moments[chunk.moments + i], args.second_moments[chunk.moments + i]);
    }
    store(args.halves, chunk.begin, chunk.size, weights);
  });
}

}  // namespace hs::kernels
