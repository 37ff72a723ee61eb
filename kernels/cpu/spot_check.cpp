#include "kernels/spot_check.h"

#include "kernels/cpu/floats.h"

namespace hs::kernels {

void run(const Cpu& /*cpu*/, const SpotCheck& args) {
  float difference = 0;
  float magnitude = 0;
  for (int i = 0; i < SpotCheck::kSamples; ++i) {
    float scratch = 0;
    const float value = SpotCheck::comparable(*cpu::load(args.x, args.place(i), 1, &scratch));
    if (!args.mismatch) args.samples[i] = value;
    difference += (value - args.samples[i]) * (value - args.samples[i]);
    magnitude += value * value;
  }
  if (args.mismatch && SpotCheck::differ(difference, magnitude)) *args.mismatch = {-1, 0};
}

}  // namespace hs::kernels
