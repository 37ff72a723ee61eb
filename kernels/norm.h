#pragma once

#include "kernels/random.h"
#include "kernels/table.h"

namespace hs::kernels {

struct NormShape {
  int64_t rows = 0;
  int64_t width = 0;
  bool centered = true;  // LayerNorm; RMSNorm takes the mean to be zero
};

struct alignas(8) RowStatistics {
  float mean;
  float inverse_deviation;
};

struct BranchDropout {
  const RandomKey* key = nullptr;  // null without dropout
  float rate = 0;
};

/// What backward finds the standardized rows from.
enum class KeptRows : uint8_t {
  sum,
  standardized,  // those rows themselves, in fp16
  y,             // of an RMSNorm in bf16, whose range lets it be divided by any `invertible` gain
};

/// A gain of zero becomes one that is too small to change any sum of products.
HS_HOST_DEVICE inline float invertible(float gain) {
  constexpr float kLeast = 0x1p-80F;
  return gain > -kLeast && gain < kLeast ? kLeast : gain;
}

/// sum = x + dropout(branch); y = normalize(sum) * weight + bias. Without a branch, x is the sum.
struct NormForward {
  NormShape shape;
  float eps;
  BranchDropout dropout;
  Input x;
  Input branch;
  Input weight;
  Input bias;
  Output sum;
  Output y;
  RowStatistics* statistics;
  /// y again, in the type of the sum.
  Output wide_y{};
  /// The rows before the weight and bias, in fp16. Backward can keep them in place of an fp32 sum.
  Output standardized{};
  KeptRows kept = KeptRows::sum;
  float gain_offset = 0;  // added to the weight, if there is one
};

/// One pass over the data. The rows are shared out among `parts` workers, and each leaves its part
/// of the weight and bias gradients for GatheredSums to add up.
struct NormBackward {
  NormShape shape;
  int64_t parts;
  BranchDropout dropout;
  Input rows;  // those that were `kept`
  Input weight;
  const RowStatistics* statistics;
  Input dy;
  Input dsum;  // what reaches the sum past the norm
  Output dx;
  Output dbranch;
  float* dweight_parts;  // [parts, width]
  float* dbias_parts;
  /// It is added to `dy`. There is no `dsum` then.
  Input dwide_y{};
  KeptRows kept = KeptRows::sum;
  float gain_offset = 0;
};

int64_t norm_backward_parts(const Cpu&, const NormShape&);
int64_t workspace_bytes(const Cpu&, const NormForward&);
int64_t workspace_bytes(const Cpu&, const NormBackward&);
void run(const Cpu&, const NormForward&);
void run(const Cpu&, const NormBackward&);

int64_t norm_backward_parts(const Cuda&, const NormShape&);
void run(const Cuda&, const NormForward&);
void run(const Cuda&, const NormBackward&);

namespace hopper {
extern const Kernel<NormBackward> kStagedNormBackward;
}  // namespace hopper

inline auto kernels_for(const NormBackward& /*args*/) {
  return std::array{&hopper::kStagedNormBackward};
}

inline Description describe(const NormForward&) { return {"norm"}; }
inline Description describe(const NormBackward&) { return {"norm"}; }

}  // namespace hs::kernels
