#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

struct Classification {
  Input logits;  // [rows, width]
  const int32_t* targets;
  int64_t rows;
  int64_t classes;
  int64_t width;  // the columns past `classes` are padding: not counted, and of zero gradient
  int32_t ignored_target;
};

/// A row's log-sum-exp in two parts: their sum would lose the second beside a large maximum.
struct alignas(8) LogSumExp {
  float maximum;
  float log_sum;
};

struct CrossEntropyForward {
  Classification problem;
  LogSumExp* row_totals;
  float* row_losses;
  BadIndex* bad_target;
};

/// Both passes at once: finds the rows' losses, and writes (softmax - one_hot) * weight over the
/// logits.
struct CrossEntropyInPlace {
  Classification problem;
  float weight;
  float* row_losses;
  BadIndex* bad_target;

  HS_HOST_DEVICE Output gradient() const {
    return {const_cast<void*>(problem.logits.data), problem.logits.dtype};
  }
};

struct CrossEntropyTotal {
  const float* row_losses;
  const int32_t* targets;
  int64_t rows;
  int32_t ignored_target;
  bool mean;
  float* row_weight;  // one number: 1 / counted rows for a mean, else 1
  float* loss;
};

/// dlogits = (softmax - one_hot) * dloss * row_weight, rounded once, after the loss scale is in.
struct CrossEntropyBackward {
  Classification problem;
  const LogSumExp* row_totals;
  const float* row_weight;  // null if there is a `dloss` for each row
  const float* dloss;
  Output dlogits;

  HS_HOST_DEVICE float weight(int64_t row) const {
    return row_weight ? *dloss * *row_weight : dloss[row];
  }
};

int64_t workspace_bytes(const Cpu&, const CrossEntropyForward&);
int64_t workspace_bytes(const Cpu&, const CrossEntropyBackward&);
int64_t workspace_bytes(const Cpu&, const CrossEntropyInPlace&);
void run(const Cpu&, const CrossEntropyForward&);
void run(const Cpu&, const CrossEntropyBackward&);
void run(const Cpu&, const CrossEntropyInPlace&);
void run(const Cpu&, const CrossEntropyTotal&);
void run(const Cuda&, const CrossEntropyForward&);
void run(const Cuda&, const CrossEntropyBackward&);
void run(const Cuda&, const CrossEntropyInPlace&);
void run(const Cuda&, const CrossEntropyTotal&);

inline Description describe(const CrossEntropyForward&) { return {"loss"}; }
inline Description describe(const CrossEntropyBackward&) { return {"loss"}; }
inline Description describe(const CrossEntropyInPlace&) { return {"loss"}; }
inline Description describe(const CrossEntropyTotal&) { return {"loss"}; }

}  // namespace hs::kernels
