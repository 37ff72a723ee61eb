#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

/// Of each row; with `logarithm`, log-softmax.
struct SoftmaxForward {
  Input x;
  Output y;
  int64_t rows;
  int64_t width;
  bool logarithm;
};

struct SoftmaxBackward {
  Input y;
  Input dy;
  Output dx;
  int64_t rows;
  int64_t width;
  bool logarithm;
};

int64_t workspace_bytes(const Cpu&, const SoftmaxForward&);
int64_t workspace_bytes(const Cpu&, const SoftmaxBackward&);
void run(const Cpu&, const SoftmaxForward&);
void run(const Cpu&, const SoftmaxBackward&);
void run(const Cuda&, const SoftmaxForward&);
void run(const Cuda&, const SoftmaxBackward&);

inline Description describe(const SoftmaxForward&) { return {"softmax"}; }
inline Description describe(const SoftmaxBackward&) { return {"softmax"}; }

}  // namespace hs::kernels
