#pragma once

#include "kernels/cuda/nonlinearities.cuh"
#include "kernels/glu.h"

namespace hs::kernels::cuda {

/// kSiluGate, for a kernel that is compiled for it.
struct SiluGate {};
/// The same for kGeluGate. Its "sigmoid" is the normal distribution.
struct GeluGate {};
/// Any other.
struct CubicGate : GateFunction {};

/// Calls `body` with `f`, as constants if it is SiLU, which then needs a fifth fewer instructions.
/// The exact GELU needs more registers, so a kernel is compiled for that or for the others.
template <bool IsExactGelu = false, class Body>
__device__ void with_gate(GateFunction f, const Body& body) {
  if constexpr (IsExactGelu) {
    body(GeluGate{});
  } else {
    f.cubic == 0 ? body(SiluGate{}) : body(CubicGate{f});
  }
}

__device__ inline float sigmoid_at(SiluGate /*f*/, float x) {
  return fast_reciprocal(1 + fast_exp2(-kLog2E * x));
}

__device__ inline float sigmoid_at(GeluGate /*f*/, float x) { return Normal{x}.below; }

__device__ inline float sigmoid_at(CubicGate f, float x) {
  return fast_reciprocal(1 + fast_exp2(x * (-kLog2E * f.linear - kLog2E * f.cubic * x * x)));
}

/// `factor` times the derivative of the sigmoid's argument. A factor of 0 stays 0 for any finite x.
__device__ inline float times_steepness(SiluGate /*f*/, float factor, float /*x*/) {
  return factor;
}

__device__ inline float times_steepness(GeluGate /*f*/, float factor, float x) {
  const Normal normal{x};
  return factor * fast_reciprocal(fmaxf(normal.tail_over_density * (1 - normal.tail), 0x1p-100F));
}

__device__ inline float times_steepness(CubicGate f, float factor, float x) {
  return factor * f.linear + factor * x * (3 * f.cubic * x);
}

template <class F>
__device__ Tangent gate_at(F f, float x) {
  const float sigmoid = sigmoid_at(f, x);
  const float value = x * sigmoid;
  return {value, sigmoid + times_steepness(f, value - value * sigmoid, x)};
}

__device__ inline Tangent gate_at(GateFunction f, float x) {
  return f.is_exact_gelu ? Gelu::at(x) : gate_at(CubicGate{f}, x);
}

}  // namespace hs::kernels::cuda
