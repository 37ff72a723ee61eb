#include "kernels/activation.h"

#include <unsupported/Eigen/SpecialFunctions>

#include "kernels/cpu/arrays.h"

namespace hs::kernels {

using namespace cpu;

namespace {

// Past this, both GELUs equal ReLU in fp32, which Eigen's approximations never quite reach.
constexpr float kSaturated = 6;

/// The g(x) of x * g(x).
void gate(Nonlinearity f, const Array& x, Array g) {
  if (f == Nonlinearity::gelu) {
    g = 0.5F + 0.5F * (x * kInvSqrt2).erf();
  } else {
    g = 1.0F / (1.0F + (-x * (kGeluLinear + kGeluCubic * x.square())).exp());
  }
}

void gelu(Nonlinearity f, const ConstArray& x, bool slope, Array y) {
  Run scratch;
  Array bounded{scratch.data(), x.size()};
  for (int64_t i = 0; i < x.size(); ++i) bounded[i] = std::clamp(x[i], -kSaturated, kSaturated);
  gate(f, bounded, y);
  if (!slope) {
    y *= bounded;
  } else if (f == Nonlinearity::gelu) {
    y += bounded * kInvSqrt2Pi * (-0.5F * bounded.square()).exp();
  } else {
    y += bounded * y * (1.0F - y) * (kGeluLinear + 3 * kGeluCubic * bounded.square());
  }
  for (int64_t i = 0; i < x.size(); ++i) {
    const float above = slope ? 1 : x[i];
    const float value = x[i] > kSaturated ? above : y[i];
    y[i] = x[i] < -kSaturated ? 0 : value;
  }
}

}  // namespace

void run(const Cpu& cpu, const Activate& args) {
  const bool backward = args.dy.data != nullptr;
  for_each_run(cpu, args.size, [&](int64_t offset, int64_t count) {
    Run inputs;
    Run outputs;
    const ConstArray x = load_array(args.x, offset, count, inputs.data());
    Array y{outputs.data(), count};
    if (args.f == Nonlinearity::relu) {
      for (int64_t i = 0; i < count; ++i) y[i] = x[i] <= 0 ? 0 : (backward ? 1 : x[i]);
    } else {
      gelu(args.f, x, backward, y);
    }
    if (backward) y *= load_array(args.dy, offset, count, inputs.data());
    store(args.y, offset, count, y.data());
  });
}

}  // namespace hs::kernels
