// Matmuls of our own, for half types on Hopper. They do to a result, while it is still on the chip,
// what would otherwise take another pass through memory.
#pragma once

#include <optional>
#include <vector>

#include "kernels/glu.h"
#include "kernels/matmul.h"
#include "kernels/random.h"
#include "kernels/rope.h"

namespace hs::kernels {

/// A linear layer with an activation. Its product is rounded to the half type first, as between two
/// ops. Then c = f(product), and `slope`, if wanted, is f'(product). A
/// dropout multiplies both.
struct ActivatedLinear {
  Matmul product;
  Nonlinearity f;
  Output slope;
  const RandomKey* dropout_key;  // null without dropout
  float dropout;
};

/// The gradient of a linear layer's input, and through the activation before it: c = a b * slope.
struct ActivatedLinearBackward {
  Matmul product;
  Input slope;
};

/// A linear layer whose rows are gates and then values: c = f(gate) * value, of half the width.
struct GatedLinear {
  Matmul product;
  GateFunction f;
  /// For backward, if wanted. It takes the value from `value` in fp16. In bf16 it divides c by
  /// f(gate), which loses nothing in that type's range and saves a third of the memory.
  Output gate;
  Output value;
};

/// The gradient of a linear layer's input, and through the gated unit before it. So c has twice the
/// product's width.
struct GatedLinearBackward {
  Matmul product;
  GateFunction f;
  Input gate;
  Input value_or_result;
};

/// A linear layer that gives packed Q, K and V, and then RoPE.
struct RotatedLinear {
  Matmul product;
  QkvShape shape;
  RopeAngles angles;
};

/// A head in bf16 and its cross-entropy, with no pass over the logits. A row of c, if c is wanted,
/// is softmax - one_hot divided by the row's factor.
struct LinearLoss {
  Matmul product;
  const int32_t* targets;
  int64_t classes;  // the columns past these are padding
  int32_t ignored_target;
  float* row_losses;
  float* row_factors;
  BadIndex* bad_target;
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
bool can_run(const Cuda&, const GatedLinear&);
bool can_run(const Cuda&, const GatedLinearBackward&);
bool can_run(const Cuda&, const RotatedLinear&);
bool can_run(const Cuda&, const LinearLoss&);
/// Not for layers so large that cuBLASLt is at its best on them.
bool can_run(const Cuda&, const LayerGradients&);
bool has_room(const Cuda&, const GatheredGradients&, const LayerGradients& next);
/// Against cuBLASLt and a sum for each layer, which cut a long k into parts.
bool is_faster(const Cuda&, const GatheredGradients&);
int64_t workspace_bytes(const Cuda&, const LinearLoss&);
void run(const Cuda&, const ActivatedLinear&);
void run(const Cuda&, const ActivatedLinearBackward&);
void run(const Cuda&, const GatedLinear&);
void run(const Cuda&, const GatedLinearBackward&);
void run(const Cuda&, const RotatedLinear&);
void run(const Cuda&, const LinearLoss&);
void run(const Cuda&, const GatheredGradients&);

inline Description describe(const ActivatedLinear& args) { return describe(args.product); }
inline Description describe(const ActivatedLinearBackward& args) { return describe(args.product); }
inline Description describe(const GatedLinear& args) { return describe(args.product); }
inline Description describe(const GatedLinearBackward& args) { return describe(args.product); }
inline Description describe(const RotatedLinear& args) { return describe(args.product); }
inline Description describe(const LinearLoss& args) { return describe(args.product); }

inline Description describe(const GatheredGradients& args) {
  Description all{"matmul"};
  for (const LayerGradients& layer : args.layers) all.flops += describe(layer.product).flops;
  return all;
}

}  // namespace hs::kernels
