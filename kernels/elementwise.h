#pragma once

#include "kernels/elementwise_functions.h"

namespace hs::kernels {

/// Tensors that are walked together, each by its own strides, in rows along the innermost axis.
struct StridedOperands {
  static constexpr int kMostAxes = 8;
  static constexpr int kMostInputs = 3;
  /// Places in `inputs` and `strides`, after the function's own inputs.
  static constexpr int kDy = kMostInputs;
  static constexpr int kOutput = kDy + 1;

  struct Offsets {
    int64_t of[kOutput + 1];
  };

  HS_HOST_DEVICE int64_t row_length() const { return sizes[0]; }

  /// Where each operand has that element.
  HS_HOST_DEVICE Offsets locate(int64_t row, int64_t column) const {
    Offsets offsets{};
    HS_UNROLL
    for (int axis = 0; axis < kMostAxes; ++axis) {
      if (axis >= axes) break;
      int64_t index = axis == 0 ? column : row;
      if (axis > 0 && axis + 1 < axes) {
        row /= sizes[axis];
        index -= row * sizes[axis];
      }
      HS_UNROLL
      for (int i = 0; i <= kOutput; ++i) offsets.of[i] += index * strides[i][axis];
    }
    return offsets;
  }

  int axes;
  int64_t rows;
  /// The innermost axis comes first. Along it, the output's stride is 1.
  int64_t sizes[kMostAxes];
  int64_t strides[kOutput + 1][kMostAxes];

  Input inputs[kDy + 1];
  /// What stands for each input that is absent.
  float constants[kDy + 1];
  Output y;
};

/// y = function(inputs) or, given `gradient_of`, what `dy` adds to the gradient of that input.
struct Elementwise {
  static constexpr int kForward = -1;

  functions::Any function;
  int gradient_of;
  StridedOperands operands;
};

/// `f` of as many arguments as it takes.
template <class F>
HS_HOST_DEVICE float value_of(const F& f, float a, float b, float c) {
  if constexpr (F::kArity == 1) {
    return f(a);
  } else if constexpr (F::kArity == 2) {
    return f(a, b);
  } else {
    return f(a, b, c);
  }
}

template <class F>
concept Differentiable = requires { &F::backward; };

template <Differentiable F>
HS_HOST_DEVICE float gradient_of(const F& f, int input, float dy, float a, float b, float c) {
  if constexpr (F::kArity == 1) {
    return f.backward(dy, a).first;
  } else if constexpr (F::kArity == 2) {
    return input == 0 ? f.backward(dy, a, b).first : f.backward(dy, a, b).second;
  } else {
    const functions::Gradients all = f.backward(dy, a, b, c);
    return input == 0 ? all.first : (input == 1 ? all.second : all.third);
  }
}

void run(const Cpu&, const Elementwise&);
void run(const Cuda&, const Elementwise&);

}  // namespace hs::kernels
