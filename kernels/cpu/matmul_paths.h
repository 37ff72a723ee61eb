// Our own ways to multiply, beside oneDNN's. matmul.cpp chooses among them.
#pragma once

#include "kernels/matmul.h"

namespace hs::kernels::cpu {

/// A linear layer on one row, as in generation, which takes as long as reading its weights does.
namespace one_row {

bool can_run(const Matmul&);
int64_t scratch_bytes(const Cpu&, const Matmul&);
void multiply(const Cpu&, const Matmul&);

}  // namespace one_row

/// A linear layer in bf16 on the few rows of a batch in generation, for which oneDNN would spend
/// a quarter of its time on packing the weights.
namespace few_rows {

bool can_run(const Matmul&);
int64_t scratch_bytes(const Cpu&, const Matmul&);
void multiply(const Cpu&, const Matmul&);

}  // namespace few_rows

/// FP8 factors, which it widens and then gives to another path.
namespace fp8 {

int64_t scratch_bytes(const Cpu&, const Matmul&);
void multiply(const Cpu&, const Matmul&);

}  // namespace fp8

/// Any product, in fp32.
namespace tiled {

int64_t scratch_bytes(const Cpu&, const Matmul&);
void multiply(const Cpu&, const Matmul&);

}  // namespace tiled
}  // namespace hs::kernels::cpu
