#pragma once

#include "halfstep/ops.h"

namespace hs {

inline Tensor activate(Activation activation, const Tensor& x) {
  if (activation == Activation::swiglu) return swiglu(x);
  if (activation == Activation::geglu) return geglu(x);
  if (activation == Activation::relu) return relu(x);
  return activation == Activation::gelu ? gelu(x) : gelu_tanh(x);
}

}  // namespace hs
