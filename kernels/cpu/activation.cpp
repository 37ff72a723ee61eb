#include "kernels/activation.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/normal_gate.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

// Past this, both GELUs equal ReLU in fp32.
constexpr float kSaturated = 6;

[[gnu::always_inline]] inline Gate tanh_gate(float x) {
  const float value = sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
  return {value, value * (1 - value) * (kGeluLinear + 3 * kGeluCubic * x * x)};
}

/// Writes the GELU of `x` or, if `derivative` is set, its derivative.
template <Gate GateOf(float)>
void gelu(const float* x, int64_t count, bool derivative, float* y) {
  const auto saturating = [](float at, float inside, float above) {
    return at < -kSaturated ? 0 : (at > kSaturated ? above : inside);
  };
  if (derivative) {
    each(count, [=](int64_t i) {
      const Gate gate = GateOf(x[i]);
      y[i] = saturating(x[i], gate.value + x[i] * gate.derivative, 1);
    });
  } else {
    each(count, [=](int64_t i) { y[i] = saturating(x[i], x[i] * GateOf(x[i]).value, x[i]); });
  }
}

void relu(const float* x, int64_t count, bool derivative, float* y) {
  each(count, [=](int64_t i) { y[i] = x[i] <= 0 ? 0 : (derivative ? 1 : x[i]); });
}

}  // namespace

void run(const Cpu& cpu, const Activate& args) {
  const bool backward = args.dy.data != nullptr;
  for_each_run(cpu, args.size, [&](int64_t offset, int64_t count) {
    Run inputs;
    Run y;
    const float* x = load(args.x, offset, count, inputs.data());
    switch (args.f) {
      case Nonlinearity::relu: relu(x, count, backward, y.data()); break;
      case Nonlinearity::gelu: gelu<normal_gate>(x, count, backward, y.data()); break;
      case Nonlinearity::gelu_tanh: gelu<tanh_gate>(x, count, backward, y.data()); break;
    }
    if (backward) multiply(count, load(args.dy, offset, count, inputs.data()), y.data());
    store(args.y, offset, count, y.data());
  });
}

}  // namespace hs::kernels
