// Ops of your own, each with its backward: one made of Halfstep's ops, for any device, and one with
// a kernel of its own, here for the CPU.
#include <halfstep/halfstep.h>

#include <cmath>
#include <iostream>

namespace {

/// The identity, with the gradient's sign flipped, as in adversarial training.
hs::Tensor reverse_gradient(const hs::Tensor& x) {
  return hs::record("reverse_gradient", {x}, x, [](const hs::Backward& node) {
    node.accumulate(0, hs::scale(node.gradient(), -1));
  });
}

/// f of each element of an fp32 tensor. On a GPU, the work would start a kernel on `stream`.
hs::Tensor apply(float (*f)(float), const hs::Tensor& x) {
  hs::Tensor y = hs::Tensor::zeros(x.context(), x.shape());
  const auto* from = static_cast<const float*>(x.data());
  auto* to = static_cast<float*>(y.data());
  x.context().launch([=, size = x.size()](void* /*stream*/) {
    for (int64_t i = 0; i < size; ++i) to[i] = f(from[i]);
  });
  return y;
}

hs::Tensor sine(const hs::Tensor& x) {
  return hs::record("sine", {x}, apply(sinf, x), [x](const hs::Backward& node) {
    node.accumulate(0, hs::mul(node.gradient(), apply(cosf, x)));
  });
}

}  // namespace

int main() {
  const hs::Context context{hs::Device::cpu()};
  std::vector<float> angles{0, 1, 2};
  const hs::Tensor x = hs::variable(hs::Tensor::wrap(context, angles.data(), {3}));

  hs::backward(hs::sum(sine(reverse_gradient(x))));

  const std::vector<float> gradient = x.grad().to_floats();
  bool right = true;
  for (size_t i = 0; i < angles.size(); ++i) {
    std::cout << "at " << angles[i] << " the gradient is " << gradient[i] << '\n';
    right &= std::abs(gradient[i] + std::cos(angles[i])) < 1e-6F;
  }
  return right ? 0 : 1;
}
