// Muon's passes over memory, before and after its matrix products. They work on a stack: matrices
// of one shape that lie one after another, so that each product is one launch for all of them.
#pragma once

#include <cmath>

#include "kernels/optimizer_step.h"

namespace hs::kernels {

/// The most matrices in a stack, which a grid's second axis can hold.
inline constexpr int64_t kMostStacked = 4096;

/// Consecutive elements of one matrix, which may start at any address.
struct MatrixSpan {
  int64_t arena_begin;
  int64_t state_begin;
  int64_t stack_begin;
  int64_t size;
  int32_t parameter;
};

/// The parts of a stack that this rank updates.
struct MatrixSpans {
  const MatrixSpan* list;
  int64_t count;
  int64_t longest;
};

/// Adds the gradients to the momenta, and writes the directions to go in to `stack`.
struct MuonMomentum {
  HS_HOST_DEVICE float direction(float gradient, float& average) const {
    average += (1 - momentum) * (gradient - average);
    return nesterov ? gradient + momentum * (average - gradient) : average;
  }

  const OptimizerState* optimizer;
  MatrixSpans spans;
  Input gradients;
  Output momenta;
  Output stack;
  float momentum;
  bool nesterov;
};

/// Divides each of `count` matrices by its Frobenius norm.
struct NormalizeMatrices {
  HS_HOST_DEVICE static float factor(float squares) {
    return 1 / std::fmax(std::sqrt(squares), 1e-7F);
  }

  Input x;
  Output y;
  int64_t count;
  int64_t size;  // of each
};

/// Decays the weights, and moves them against `scale` times the directions in `stack`.
struct MuonUpdate {
  HS_HOST_DEVICE float updated(const ParameterState& p, float weight, float direction) const {
    return weight * (1 - p.lr * p.weight_decay) - p.lr * scale * direction;
  }

  const OptimizerState* optimizer;
  const ParameterState* parameters;
  MatrixSpans spans;
  Input stack;
  float scale;
  Stored weights;
  Output shadows;
};

void run(const Cpu&, const MuonMomentum&);
void run(const Cpu&, const NormalizeMatrices&);
void run(const Cpu&, const MuonUpdate&);
void run(const Cuda&, const MuonMomentum&);
int64_t workspace_bytes(const Cuda&, const NormalizeMatrices&);
void run(const Cuda&, const NormalizeMatrices&);
void run(const Cuda&, const MuonUpdate&);

inline Description describe(const MuonMomentum&) { return {"optimizer"}; }
inline Description describe(const NormalizeMatrices&) { return {"optimizer"}; }
inline Description describe(const MuonUpdate&) { return {"optimizer"}; }

}  // namespace hs::kernels
