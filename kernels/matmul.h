#pragma once

#include <initializer_list>

#include "kernels/fp8.h"

namespace hs::kernels {

/// `batches` row-major products [m, k] x [k, n], accumulated in fp32. No size is zero.
struct MatmulShape {
  int64_t batches = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;  // a is stored as [k, m]
  bool transpose_b = false;  // b is stored as [n, k]
};

/// Makes a product alpha a b + beta addend. It goes with neither a bias nor `Output::accumulate`.
struct Blend {
  float alpha = 1;
  float beta = 0;
  Input addend;  // of the result's shape and type, but in other memory; null for no blend
};

/// c = a b + bias. `a`, `b` and `bias` share a type; `c` has that type or, without a bias, fp32.
struct Matmul {
  MatmulShape shape;
  Input a;
  Input b;
  Input bias;  // [n]
  Output c;
  bool tf32 = false;
  Blend blend{};
  Fp8Scales scales{};

  HS_HOST_DEVICE bool is_fp8() const { return scales.a != nullptr; }
};

int64_t workspace_bytes(const Cpu&, const Matmul&);
void run(const Cpu&, const Matmul&);
int64_t workspace_bytes(const Cuda&, const Matmul&);
void run(const Cuda&, const Matmul&);

inline Description describe(const Matmul& args) {
  const MatmulShape& s = args.shape;
  Description description{
      "matmul", 2 * static_cast<double>(s.batches * s.m * s.n) * static_cast<double>(s.k)};
  for (const int64_t row : {s.transpose_a ? s.m : s.k, s.transpose_b ? s.k : s.n, s.n}) {
    if (row * size_of(args.a.dtype) % 16 != 0) description.awkward_size = row;
  }
  return description;
}

}  // namespace hs::kernels
