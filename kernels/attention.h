#pragma once

#include <cmath>
#include <optional>
#include <string>

#include "kernels/qkv.h"
#include "kernels/random.h"

namespace hs::kernels {

struct AttentionProblem : QkvShape {
  DType dtype = DType::fp32;
  bool causal = false;
  bool deterministic = false;
  float dropout = 0;

  /// Of the forward pass's two products.
  double flops() const {
    return (causal ? 2 : 4) * static_cast<double>(tokens() * width()) * static_cast<double>(length);
  }
};

struct AttentionForward {
  AttentionProblem problem;
  const RandomKey* key;  // null without dropout
  Input qkv;
  Output y;            // [batch, length, heads, head_size]
  float* log_sum_exp;  // [batch, heads, length]
};

struct AttentionBackward {
  AttentionProblem problem;
  const RandomKey* key;
  Input qkv;
  Input y;
  const float* log_sum_exp;
  Input dy;
  Output dqkv;  // overwritten, in the type of qkv
};

/// What the reference path adds to its scores: [length, length], -inf where the key is later.
struct FillCausalMask {
  Output y;
  int64_t length;

  HS_HOST_DEVICE float at(int64_t index) const {
    return index % length > index / length ? -INFINITY : 0;
  }
};

void run(const Cpu&, const FillCausalMask&);
void run(const Cuda&, const FillCausalMask&);

int64_t workspace_bytes(const Cpu&, const AttentionForward&);
int64_t workspace_bytes(const Cpu&, const AttentionBackward&);
void run(const Cpu&, const AttentionForward&);
void run(const Cpu&, const AttentionBackward&);
int64_t workspace_bytes(const Cuda&, const AttentionBackward&);
void run(const Cuda&, const AttentionForward&);
void run(const Cuda&, const AttentionBackward&);

/// A pass for cuDNN to run, on 16-byte aligned tensors. Its dropout masks differ from ours, so both
/// passes of an op go through it or neither does.
template <class Pass>
struct ViaCudnn {
  Pass pass;
};

/// Why cuDNN cannot run this problem, or nothing if it can.
std::optional<std::string> cudnn_refusal(const Cuda&, const AttentionProblem&, bool with_backward);
int64_t workspace_bytes(const Cuda&, const ViaCudnn<AttentionForward>&);
int64_t workspace_bytes(const Cuda&, const ViaCudnn<AttentionBackward>&);
void run(const Cuda&, const ViaCudnn<AttentionForward>&);
void run(const Cuda&, const ViaCudnn<AttentionBackward>&);

/// The same for our kernels on Hopper's tensor cores.
template <class Pass>
struct OnHopper {
  Pass pass;
};

bool runs_on_hopper(const Cuda&, const AttentionProblem&);
int64_t workspace_bytes(const Cuda&, const OnHopper<AttentionBackward>&);
void run(const Cuda&, const OnHopper<AttentionForward>&);
void run(const Cuda&, const OnHopper<AttentionBackward>&);

inline Description describe(const AttentionForward& args) {
  return {"attention", args.problem.flops()};
}

inline Description describe(const AttentionBackward& args) {
  return {"attention", 2 * args.problem.flops()};
}

template <class Pass>
Description describe(const ViaCudnn<Pass>& args) {
  return describe(args.pass);
}

template <class Pass>
Description describe(const OnHopper<Pass>& args) {
  return describe(args.pass);
}

}  // namespace hs::kernels
