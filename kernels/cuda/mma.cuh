// Products on mma.sync. Each warp holds 16 rows of the first factor in its registers, and reads all
// of the second from shared memory.
#pragma once

#include "kernels/architecture.h"
#include "kernels/cuda/fragment.cuh"

namespace hs::kernels::mma {

using cuda::Fragment;
using cuda::shared_address;

/// The side of the squares that a product is made of.
inline constexpr int kStep = 16;
/// Of the attention kernels that are made of these products.
inline constexpr int kWidestHead = 256;

/// A Fragment of halves, two to a register.
template <int Columns>
struct HalfFragment {
  static constexpr int kPairs = Columns / 4;

  uint32_t pairs[kPairs];
};

template <DType Type, int Columns>
__device__ HalfFragment<Columns> narrow(const Fragment<Columns>& x) {
  HalfFragment<Columns> halves;
#pragma unroll
  for (int i = 0; i < halves.kPairs; ++i) {
    halves.pairs[i] = cuda::narrow_pair(x[2 * i], x[2 * i + 1], Type);
  }
  return halves;
}

/// Halves in shared memory. Rows are padded by one pack, so that eight share no bank.
template <int Rows, int Width>
struct alignas(16) Tile {
  uint16_t at[Rows][Width + cuda::kPack];
};

/// A 16 x 16 square of a second factor: 16 terms for each of two groups of eight columns.
struct Square {
  uint32_t pairs[2][2];
};

/// Each eight lanes give the rows of one 8 x 8 quarter, in the order of a Square's registers.
template <bool Transposed>
__device__ Square load_square(const uint16_t* row) {
  Square b;
  auto& [left, right] = b.pairs;
  // NOLINTNEXTLINE(bugprone-branch-clone): it does not read the instructions
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(left[0]), "=r"(left[1]), "=r"(right[0]), "=r"(right[1])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(left[0]), "=r"(left[1]), "=r"(right[0]), "=r"(right[1])
                 : "r"(shared_address(row)));
  }
  return b;
}

#define HS_MMA_SUMS "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])

/// d += a b, for 16 x 8 sums of 16 terms. Turing takes eight terms at a time, and only in fp16.
template <DType Type>
__device__ void multiply_add(float* d, const uint32_t* a, const uint32_t* b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
  if constexpr (Type == DType::bf16) __trap();  // `mma_refusal` keeps it from here
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
        "{%0,%1,%2,%3};"
        : HS_MMA_SUMS
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
  }
#else
#define HS_MMA(types)                                \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "          \
      "{%8,%9}, {%0,%1,%2,%3};"                      \
      : HS_MMA_SUMS                                  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  // NOLINTNEXTLINE(bugprone-branch-clone): it does not read the instructions
  if constexpr (Type == DType::bf16) {
    HS_MMA("bf16.bf16");
  } else {
    HS_MMA("f16.f16");
  }
#undef HS_MMA
#endif
}

#undef HS_MMA_SUMS

inline bool has_mma_for(const Cuda& cuda, DType dtype) {
  return dtype == DType::fp16 ||
         (dtype == DType::bf16 && std::min(cuda.architecture, compiled_architecture()) >= kAmpere);
}

/// The terms of a row that four neighbouring lanes read together, a pack each.
inline constexpr int kQuadWidth = 4 * cuda::kPack;

/// Where this lane's pack starts, in a row's `index`-th run of those.
__device__ inline int quad_column(int index) {
  return index * kQuadWidth + static_cast<int>(threadIdx.x % 4) * cuda::kPack;
}

/// A pack of halves, or zeros unless it `exists`.
__device__ inline uint4 read_halves(const uint16_t* from, bool exists) {
  return exists ? *reinterpret_cast<const uint4*>(from) : uint4{};
}

/// Adds to 16 x 8 sums the dot products of `kQuadWidth` terms. Lanes 4 i to 4 i + 3 bring rows i
/// and i + 8 of the first factor, and row i of the second. The order of a sum's terms is free, so
/// the packs need no shuffling.
template <DType Type>
__device__ void add_dot_products(float* sums, const uint4& upper, const uint4& lower,
                                 const uint4& b) {
  const uint32_t first[2][4]{{upper.x, lower.x, upper.y, lower.y},
                             {upper.z, lower.z, upper.w, lower.w}};
  const uint32_t second[2][2]{{b.x, b.y}, {b.z, b.w}};
  multiply_add<Type>(sums, first[0], second[0]);
  multiply_add<Type>(sums, first[1], second[1]);
}

/// sums += a b, where `square_at(term, column)` loads the square of b that starts there.
template <DType Type, int Columns, int Terms, class SquareAt>
__device__ void add_squares(Fragment<Columns>& sums, const HalfFragment<Terms>& a,
                            const SquareAt& square_at) {
#pragma unroll
  for (int term = 0; term < Terms; term += kStep) {
#pragma unroll
    for (int column = 0; column < Columns; column += kStep) {
      const Square b = square_at(term, column);
      multiply_add<Type>(&sums[column / 2], &a.pairs[term / 4], b.pairs[0]);
      multiply_add<Type>(&sums[column / 2 + 4], &a.pairs[term / 4], b.pairs[1]);
    }
  }
}

/// The dot products of the rows of `a` with the rows of `b`.
template <DType Type, int Rows, int Width>
__device__ Fragment<Rows> dot_rows(const HalfFragment<Width>& a, const Tile<Rows, Width>& b) {
  const unsigned lane = threadIdx.x % cuda::kWarp;
  Fragment<Rows> sums{};
  add_squares<Type>(sums, a, [&](int term, int column) {
    return load_square<false>(&b.at[column + lane / 16 * 8 + lane % 8][term + lane / 8 % 2 * 8]);
  });
  return sums;
}

/// sums += a b, with `a` rounded, for the columns of `b` from `first` on.
template <DType Type, int Columns, int Rows, int Width>
__device__ void add_product(Fragment<Columns>& sums, const Fragment<Rows>& a,
                            const Tile<Rows, Width>& b, int first = 0) {
  const unsigned lane = threadIdx.x % cuda::kWarp;
  add_squares<Type>(sums, narrow<Type>(a), [&](int term, int column) {
    return load_square<true>(&b.at[term + lane % 16][first + column + lane / 16 * 8]);
  });
}

}  // namespace hs::kernels::mma
