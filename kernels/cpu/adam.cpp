#include "kernels/adam.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

void run(const Cpu& cpu, const AdamStep& args) {
  begin_step(args);
  if (args.state->skipped) return;
  for (int32_t i = 0; i < args.active_count; ++i) {
    begin_update(args.settings, args.state->lr, args.parameters[args.active[i]]);
  }
  parallel_for(cpu, args.chunks.count, kChunkSize, [&](int64_t index) {
    const Chunk chunk = args.chunks.list[index];
    const AdamSettings settings = args.settings;
    const AdamParameter parameter = args.parameters[chunk.parameter];
    const float factor = args.state->gradient_factor;
#pragma omp simd
    for (int64_t i = chunk.begin; i < chunk.begin + chunk.size; ++i) {
      update(settings, parameter, args.gradients[i] * factor, args.masters[i],
             args.first_moments[i], args.second_moments[i]);
    }
    store(args.shadows, chunk.begin, chunk.size, args.masters + chunk.begin);
  });
}

}  // namespace hs::kernels
