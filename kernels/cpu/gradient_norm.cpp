#include "kernels/gradient_norm.h"

#include <cmath>

#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

int64_t workspace_bytes(const Cpu& /*cpu*/, const GradientNorm& args) {
  return args.chunks.count * 4;
}

void run(const Cpu& cpu, const GradientNorm& args) {
  auto* squares = reinterpret_cast<float*>(cpu.workspace);
  const float unscale = args.loss_scale ? 1 / *args.loss_scale : 1;
  vectorized_for(cpu, args.chunks.count, kChunkSize, [&](int64_t i) {
    const Chunk chunk = args.chunks.list[i];
    float* gradient = args.gradients + chunk.begin;
    squares[i] = sum_of(chunk.size, [=](int64_t j) {
      const float unscaled = gradient[j] * unscale;
      return unscaled * unscaled;
    });
    if (args.unscale_in_place) scale(chunk.size, unscale, gradient);
  });
  double total = 0;
  int32_t first_non_finite = kNoParameter;
  for (int64_t i = 0; i < args.chunks.count; ++i) {
    total += squares[i];
    if (!std::isfinite(squares[i])) {
      first_non_finite = std::min(first_non_finite, args.chunks.list[i].parameter);
    }
  }
  *args.report = {static_cast<float>(std::sqrt(total)), first_non_finite};
}

}  // namespace hs::kernels
