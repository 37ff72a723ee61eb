// A warpgroup, four consecutive warps, multiplies 64 rows at a time into its registers (wgmma).
#pragma once

#include "kernels/cuda/fragment.cuh"
#include "kernels/divisor.h"
#include "kernels/fp8.h"
#include "kernels/hopper/tiles.cuh"

namespace hs::kernels::hopper {

using cuda::Fragment;
using cuda::fresh_thread_index;
using cuda::kWarpgroup;
using cuda::kWarpRows;
using cuda::store_pack;

inline constexpr int kDepth = 16;  // of one instruction
inline constexpr int kSteps = kTile / kDepth;

/// A thread's share of a tile of halves, in the order of a Fragment.
struct Halves {
  uint32_t pairs[kTile / 4];
};

/// The `tile`-th 64 columns of `sums`, rounded.
template <DType Type, int Columns>
__device__ Halves narrow(const Fragment<Columns>& sums, int tile = 0) {
  Halves halves;
#pragma unroll
  for (int i = 0; i < kTile / 4; ++i) {
    const int at = tile * kTile / 2 + 2 * i;
    halves.pairs[i] = cuda::narrow_pair(sums[at], sums[at + 1], Type);
  }
  return halves;
}

template <DType Type>
__device__ cuda::Pack widen(uint4 pack) {
  return cuda::unpack({{pack.x, pack.y, pack.z, pack.w}}, Type);
}

template <DType Type>
__device__ Fragment<kTile> widen(const Halves& halves) {
  Fragment<kTile> values;
#pragma unroll
  for (int i = 0; i < values.kSize; ++i)
    values[i] = cuda::unpack({{halves.pairs[i / 2]}}, Type)[i % 2];
  return values;
}

/// The axis that is contiguous in a factor: the one that is summed, or the other.
enum class Major : uint8_t { k, mn };

/// How the tensor cores find the `step`-th 16 terms in consecutive tiles.
template <Major Layout>
__device__ uint64_t locate(const Tile* tiles, int step) {
  constexpr uint64_t kNextTile = sizeof(Tile) / 16;
  constexpr uint64_t kEightRows = 8 * 8;
  constexpr uint64_t kSwizzled = 1;
  const uint32_t first = shared_address(tiles) / 16 % (1U << 14);
  const int packs =
      Layout == Major::k ? step / kSteps * kNextTile + step % kSteps * 2 : step * kDepth * 8;
  return (kSwizzled << 62 | kEightRows << 32) | (first + uint32_t{kNextTile << 16} + packs);
}

// Inline PTX must spell out every register and the element type.
// NOLINTBEGIN(bugprone-branch-clone): it does not read the instructions
// clang-format off
#define HS_SUMS_4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define HS_SUMS_16(i) HS_SUMS_4(i), HS_SUMS_4((i) + 4), HS_SUMS_4((i) + 8), HS_SUMS_4((i) + 12)
#define HS_SUMS_32(i) HS_SUMS_16(i), HS_SUMS_16((i) + 16)
#define HS_SUMS_64(i) HS_SUMS_32(i), HS_SUMS_32((i) + 32)
#define HS_SUMS_128(i) HS_SUMS_64(i), HS_SUMS_64((i) + 64)
#define HS_TEN(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"
#define HS_30 HS_TEN() HS_TEN(1) HS_TEN(2)
#define HS_60 HS_30 HS_TEN(3) HS_TEN(4) HS_TEN(5)
#define HS_120 HS_60 HS_TEN(6) HS_TEN(7) HS_TEN(8) HS_TEN(9) HS_TEN(10) HS_TEN(11)
#define HS_WGMMA_OF(types, shape, adds, operands, ...)                 \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " adds ", 0;\n"   \
               "wgmma.mma_async.sync.aligned." shape types operands "}" __VA_ARGS__)
#define HS_WGMMA(...)                                \
  if constexpr (Type == DType::bf16) {               \
    HS_WGMMA_OF(".f32.bf16.bf16 ", __VA_ARGS__);     \
  } else {                                           \
    HS_WGMMA_OF(".f32.f16.f16 ", __VA_ARGS__);       \
  }
#define HS_WGMMA_FP8(...)                            \
  if constexpr (Format == Fp8Format::e4m3) {         \
    HS_WGMMA_OF(".f32.e4m3.e4m3 ", __VA_ARGS__);     \
  } else {                                           \
    HS_WGMMA_OF(".f32.e5m2.e4m3 ", __VA_ARGS__);     \
  }
#define HS_FACTORS "l"(a), "l"(b), "r"(int{adds}), "n"(static_cast<int>(A)), "n"(static_cast<int>(B))
#define HS_HELD_FACTORS "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]), "l"(locate<Major::mn>(b, step))

/// Starts d += a b, or d = a b, over 16 terms of factors that `locate` has found.
template <DType Type, Major A, Major B, int Columns>
__device__ void multiply_step(Fragment<Columns>& d, uint64_t a, uint64_t b, bool adds = true) {
  if constexpr (Columns == 8) {
    HS_WGMMA("m64n8k16", "%6", "{%0,%1,%2,%3}, %4, %5, adds, 1, 1, %7, %8;", : HS_SUMS_4(0) : HS_FACTORS)
  } else if constexpr (Columns == 64) {
    HS_WGMMA("m64n64k16", "%34", "{" HS_30 "%30,%31}, %32, %33, adds, 1, 1, %35, %36;",
             : HS_SUMS_32(0) : HS_FACTORS)
  } else if constexpr (Columns == 128) {
    HS_WGMMA("m64n128k16", "%66", "{" HS_60 "%60,%61,%62,%63}, %64, %65, adds, 1, 1, %67, %68;",
             : HS_SUMS_64(0) : HS_FACTORS)
  } else {
    static_assert(Columns == 256);
    HS_WGMMA("m64n256k16", "%130",
             "{" HS_120 "%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129, adds, 1, 1, %131, %132;",
             : HS_SUMS_128(0) : HS_FACTORS)
  }
}

/// The same over 32 terms of FP8, in tiles whose rows then hold 128. `b` is e4m3.
template <Fp8Format Format, Major A, Major B, int Columns>
__device__ void multiply_step(Fragment<Columns>& d, uint64_t a, uint64_t b) {
  static_assert(A == Major::k && B == Major::k);
  if constexpr (Columns == 128) {
    HS_WGMMA_FP8("m64n128k32", "1", "{" HS_60 "%60,%61,%62,%63}, %64, %65, adds, 1, 1;",
                 : HS_SUMS_64(0) : "l"(a), "l"(b))
  } else {
    static_assert(Columns == 256);
    HS_WGMMA_FP8("m64n256k32", "1", "{" HS_120 "%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129, adds, 1, 1;",
                 : HS_SUMS_128(0) : "l"(a), "l"(b))
  }
}

/// Starts d += a b, for an `a` in registers and a `b` of tiles side by side.
template <DType Type, int Columns>
__device__ void add_product(Fragment<Columns>& d, const Halves& a, const Tile* b) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const uint32_t* pairs = a.pairs + 4 * step;
    if constexpr (Columns == 64) {
      HS_WGMMA("m64n64k16", "1", "{" HS_30 "%30,%31}, {%32,%33,%34,%35}, %36, adds, 1, 1, 1;",
               : HS_SUMS_32(0) : HS_HELD_FACTORS)
    } else if constexpr (Columns == 128) {
      HS_WGMMA("m64n128k16", "1", "{" HS_60 "%60,%61,%62,%63}, {%64,%65,%66,%67}, %68, adds, 1, 1, 1;",
               : HS_SUMS_64(0) : HS_HELD_FACTORS)
    } else {
      static_assert(Columns == 256);
      HS_WGMMA("m64n256k16", "1",
               "{" HS_120 "%120,%121,%122,%123,%124,%125,%126,%127}, {%128,%129,%130,%131}, %132, adds, 1, 1, 1;",
               : HS_SUMS_128(0) : HS_HELD_FACTORS)
    }
  }
}
// clang-format on
// NOLINTEND(bugprone-branch-clone)

/// Starts d = a b', where each is tiles side by side.
template <DType Type, int Tiles>
__device__ void dot_rows(Fragment<kTile>& d, const Tile (&a)[Tiles], const Tile (&b)[Tiles]) {
  using enum Major;
#pragma unroll
  for (int i = 0; i < Tiles * kSteps; ++i) {
    multiply_step<Type, k, k>(d, locate<k>(a, i), locate<k>(b, i), i > 0);
  }
}

/// A shuffle tells the compiler that a warp agrees on a value. What follows from it, such as where
/// a factor lies, can then stay in the uniform registers that wgmma reads.
__device__ inline int uniform(int value) { return __shfl_sync(0xFFFFFFFF, value, 0); }

__device__ inline int own_warpgroup() {
  return uniform(static_cast<int>(threadIdx.x) / kWarpgroup);
}

/// True in one thread of a whole warp. Behind any other test, the compiler wraps each of TMA's
/// instructions in a loop over the lanes.
__device__ inline bool elect_one() {
  int is_elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }"
               : "=r"(is_elected));
  return is_elected != 0;
}

/// True in one thread of each warpgroup. The election must come first, or the compiler loses sight
/// of it.
__device__ inline bool leads_warpgroup() {
  const int warp = uniform(static_cast<int>(threadIdx.x) % kWarpgroup / cuda::kWarp);
  return elect_one() && warp == 0;
}

/// Keeps the compiler from moving a use of these registers across this point. The loops count,
/// since with a range it can leave the registers in memory.
// NOLINTBEGIN(modernize-loop-convert)
template <int Columns>
__device__ void pin(Fragment<Columns>& sums) {
#pragma unroll
  for (int i = 0; i < sums.kSize; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

__device__ inline void pin(Halves& halves) {
#pragma unroll
  for (int i = 0; i < kTile / 4; ++i) asm volatile("" : "+r"(halves.pairs[i])::"memory");
}

// NOLINTEND(modernize-loop-convert)

/// Products run behind the threads that start them, in groups. Name the registers that they use.
template <class... Registers>
__device__ void wgmma_fence(Registers&... registers) {
  (pin(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all groups but the last `Running`.
template <int Running = 0, class... Registers>
__device__ void wgmma_wait(Registers&... registers) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Running) : "memory");
  (pin(registers), ...);
}

/// The row that this lane names to ldmatrix or stmatrix, for the `step`-th 16 columns of its warp.
__device__ inline uint32_t matrix_row(const Tile& tile, int step, unsigned thread) {
  const unsigned lane = thread % cuda::kWarp;
  const unsigned row = thread / cuda::kWarp * kWarpRows + lane % kWarpRows;
  return shared_address(&tile.packs[row][(2 * step + lane / kWarpRows) ^ lane % 8]);
}

__device__ inline Halves load_halves(const Tile& tile, unsigned thread) {
  Halves halves;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    uint32_t* pairs = halves.pairs + 4 * step;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(matrix_row(tile, step, thread))
                 : "memory");
  }
  return halves;
}

/// Each warp writes its own 16 rows.
__device__ inline void store_halves(const Halves& halves, Tile& tile, unsigned thread) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const uint32_t* pairs = halves.pairs + 4 * step;
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                     matrix_row(tile, step, thread)),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
  }
}

/// Rearranges a warp's 16 rows of `halves` into packs, through the same rows of `scratch`, so that
/// it can write whole cache lines. A thread gets one column of packs, from every fourth row.
struct EpiloguePacks {
  static constexpr int kPacks = 4;

  __device__ static int row(int pack, unsigned thread = threadIdx.x % kWarpgroup) {
    return static_cast<int>(thread / cuda::kWarp * kWarpRows + thread % cuda::kWarp / 8) + 4 * pack;
  }
  __device__ static int column(unsigned thread = threadIdx.x) {
    return static_cast<int>(thread % 8) * cuda::kPack;
  }

  __device__ EpiloguePacks(const Halves& halves, Tile& scratch) : scratch_(scratch) {
    __syncwarp();  // the scratch rows have been read
    store_halves(halves, scratch, threadIdx.x % kWarpgroup);
    __syncwarp();
  }

  __device__ static uint4& at(Tile& tile, int pack, unsigned thread) {
    return tile.packs[row(pack, thread)][thread % 8 ^ row(pack, thread) % 8];
  }
  __device__ uint4 operator[](int pack) const {
    return at(scratch_, pack, threadIdx.x % kWarpgroup);
  }

 private:
  Tile& scratch_;
};

}  // namespace hs::kernels::hopper
