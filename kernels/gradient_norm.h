#pragma once

#include <cmath>

#include "kernels/kernel.h"

namespace hs::kernels {

inline constexpr int32_t kChunkSize = 4096;
inline constexpr int32_t kNoParameter = INT32_MAX;

/// A stretch of one parameter in the flat arenas. `begin` and `size` are multiples of four.
struct Chunk {
  int64_t begin;
  int64_t state_begin;  // in its update rule's state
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

/// The report on all gradients, from one on each part of them.
struct MergeReports {
  const GradientReport* parts;
  int count;
  GradientReport* whole;

  HS_HOST_DEVICE void operator()() const {
    double squares = 0;
    int32_t first = kNoParameter;
    for (int i = 0; i < count; ++i) {
      squares += double{parts[i].norm} * parts[i].norm;
      if (parts[i].first_non_finite < first) first = parts[i].first_non_finite;
    }
    *whole = {static_cast<float>(std::sqrt(squares)), first};
  }
};

inline void run(const Cpu& /*cpu*/, const MergeReports& merge) { merge(); }
void run(const Cuda&, const MergeReports&);
int64_t workspace_bytes(const Cpu&, const GradientNorm&);
void run(const Cpu&, const GradientNorm&);
int64_t workspace_bytes(const Cuda&, const GradientNorm&);
void run(const Cuda&, const GradientNorm&);

inline Description describe(const GradientNorm&) { return {"optimizer"}; }
inline Description describe(const MergeReports&) { return {"optimizer"}; }

}  // namespace hs::kernels
