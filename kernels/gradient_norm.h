#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

inline constexpr int32_t kChunkSize = 4096;
inline constexpr int32_t kNoParameter = INT32_MAX;

/// A stretch of one parameter in the flat arenas. `begin` and `size` are multiples of four.
struct alignas(16) Chunk {
  int64_t begin;
  int32_t size;
  int32_t parameter;
};

/// The chunks, in order, of the parameters that have a gradient in this step.
struct Chunks {
  const Chunk* list;
  int64_t count;
};

struct GradientReport {
  float norm = 0;
  int32_t first_non_finite = kNoParameter;
};

/// Measures the gradients divided by the loss scale, and finds the first that is not finite.
struct GradientNorm {
  Chunks chunks;
  float* gradients;
  const float* loss_scale;  // null for 1
  bool unscale_in_place;
  GradientReport* report;
};

int64_t workspace_bytes(const Cpu&, const GradientNorm&);
void run(const Cpu&, const GradientNorm&);
int64_t workspace_bytes(const Cuda&, const GradientNorm&);
void run(const Cuda&, const GradientNorm&);

inline Description describe(const GradientNorm&) { return {"optimizer"}; }

}  // namespace hs::kernels
