#pragma once

#include <cmath>

#include "kernels/kernel.h"

namespace hs::kernels {

inline constexpr int32_t kChunkSize = 4096;
inline constexpr int32_t kChunkAlignment = 32;  // a block of compact state
inline constexpr int32_t kNoParameter = INT32_MAX;

/// A stretch of one parameter in the flat arenas. `begin` and `size` are aligned.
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

struct alignas(8) ChunkSum {
  float squares;
  int32_t parameter;
};

/// Measures each chunk of the gradients of one or two arenas, divided by the loss scale.
struct SumSquares {
  struct Part {
    Chunks chunks;
    Output gradients;
    ChunkSum* sums;
  };

  Part first;
  Part second;
  const float* loss_scale;  // null for 1
  bool unscale_in_place;
};

/// Adds those up, and finds the first gradient that is not finite.
struct TotalNorm {
  const ChunkSum* sums;
  int64_t count;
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
void run(const Cpu&, const SumSquares&);
void run(const Cpu&, const TotalNorm&);
void run(const Cuda&, const SumSquares&);
void run(const Cuda&, const TotalNorm&);

inline Description describe(const SumSquares&) { return {"optimizer"}; }
inline Description describe(const TotalNorm&) { return {"optimizer"}; }
inline Description describe(const MergeReports&) { return {"optimizer"}; }

}  // namespace hs::kernels
