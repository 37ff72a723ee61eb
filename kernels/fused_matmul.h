// Matmuls of our own, for half types on Hopper. They do to a result, while it is still on the chip,
// what would otherwise take another pass through memory.
#pragma once

#include <optional>
#include <vector>

#include "kernels/activation.h"
#include "kernels/matmul.h"

namespace hs::kernels {

/// A linear layer with an activation. Its product is rounded to the half type first, as between two
/// ops. Then c = f(product), and `slope`, if wanted, is f'(product).
struct ActivatedLinear {
  Matmul product;
  Nonlinearity f;
  Output slope;
};

/// The gradient of a linear layer's input, and through the activation before it: c = a b * slope.
struct ActivatedLinearBackward {
  Matmul product;
  Input slope;
};

/// A linear layer's gradients, in fp32: c = a' b, and the sums of a's columns.
struct LayerGradients {
  Matmul product;
  Output dbias;
};

/// Those of several layers in one launch. A small layer's alone would leave most of the GPU idle.
struct GatheredGradients {
  std::vector<LayerGradients> layers;
};

bool can_run(const Cuda&, const ActivatedLinear&);
bool can_run(const Cuda&, const ActivatedLinearBackward&);
/// Not for layers so large that cuBLASLt is at its best on them.
bool can_run(const Cuda&, const LayerGradients&);
bool has_room(const Cuda&, const GatheredGradients&, const LayerGradients& next);
/// Against cuBLASLt and a sum for each layer, which cut a long k into parts.
bool is_faster(const Cuda&, const GatheredGradients&);
void run(const Cuda&, const ActivatedLinear&);
void run(const Cuda&, const ActivatedLinearBackward&);
void run(const Cuda&, const GatheredGradients&);

inline Description describe(const ActivatedLinear& args) { return describe(args.product); }
inline Description describe(const ActivatedLinearBackward& args) { return describe(args.product); }

inline Description describe(const GatheredGradients& args) {
  Description all{"matmul"};
  for (const LayerGradients& layer : args.layers) all.flops += describe(layer.product).flops;
  return all;
}

}  // namespace hs::kernels
