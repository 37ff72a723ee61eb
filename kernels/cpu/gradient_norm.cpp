#include "kernels/gradient_norm.h"

#include <cmath>
#include <span>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/stored.h"

namespace hs::kernels {

using namespace cpu;

void run(const Cpu& cpu, const SumSquares& args) {
  const float unscale = args.loss_scale ? 1 / *args.loss_scale : 1;
  for (const SumSquares::Part& part : {args.first, args.second}) {
    const Stored gradients{part.gradients.data, part.gradients.dtype};
    vectorized_for(cpu, part.chunks.count, kChunkSize, [&](int64_t i) {
      const Chunk chunk = part.chunks.list[i];
      std::array<float, kChunkSize> scratch;
      float* gradient = decode(gradients, chunk.begin, chunk.size, scratch.data());
      const float squares = sum_of(chunk.size, [=](int64_t j) {
        const float unscaled = gradient[j] * unscale;
        return unscaled * unscaled;
      });
      part.sums[i] = {squares, chunk.parameter};
      if (!args.unscale_in_place) return;
      scale(chunk.size, unscale, gradient);
      encode(gradients, chunk.begin, chunk.size, gradient);
    });
  }
}

void run(const Cpu& /*cpu*/, const TotalNorm& args) {
  double total = 0;
  int32_t first_non_finite = kNoParameter;
  for (const auto [squares, parameter] : std::span{args.sums, args.sums + args.count}) {
    total += squares;
    if (!std::isfinite(squares)) first_non_finite = std::min(first_non_finite, parameter);
  }
  *args.report = {static_cast<float>(std::sqrt(total)), first_non_finite};
}

}  // namespace hs::kernels
