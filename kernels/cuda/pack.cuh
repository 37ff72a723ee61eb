// CUDA kernels move data eight elements at a time, in 16-byte accesses wherever the address allows.
// The element type is a run-time branch that a whole grid takes the same way, so one kernel serves
// every mix of types. A kernel that cannot afford those branches is told more through its `Access`.
#pragma once

#include <cuda_fp16.h>

#include <algorithm>
#include <initializer_list>

#include "kernels/kernel.h"

namespace hs::kernels::cuda {

inline constexpr int kPack = 8;
inline constexpr int kWarp = 32;

struct Pack {
  float values[kPack];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

/// A pack as it is stored. Fetching several before unpacking any keeps their loads in flight.
struct RawPack {
  uint32_t words[kPack];
};

/// How much of the pack at `index` lies before `end`.
__device__ inline int valid(int64_t index, int64_t end) {
  return end - index >= kPack ? kPack : static_cast<int>(end > index ? end - index : 0);
}

/// Rows of any type and length, at any address.
struct AnyPacks {
  static constexpr bool kWhole = false;
  static constexpr int kSize = 0;  // of an element, if known
  __device__ static DType type(DType dtype) { return dtype; }
  __device__ static int valid(int64_t index, int64_t end) { return cuda::valid(index, end); }
  /// The index of a pack, with what is known of its last bits.
  __device__ static int64_t start(int64_t index) { return index; }
};

/// Rows of whole, aligned packs: each is wanted entirely or not at all.
struct WholePacks : AnyPacks {
  static constexpr bool kWhole = true;
  __device__ static int valid(int64_t index, int64_t end) { return index < end ? kPack : 0; }
  __device__ static int64_t start(int64_t index) { return index & -kPack; }
};

template <DType Type>
struct WholePacksOf : WholePacks {
  static constexpr DType kType = Type;
  static constexpr int kSize = Type == DType::fp32 ? 4 : 2;
  __device__ static constexpr DType type(DType /*dtype*/) { return Type; }
};

HS_HOST_DEVICE inline bool has_whole_packs(const void* address, int64_t width) {
  return width % kPack == 0 && reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

/// Absent operands do not count.
inline bool are_whole_packs_of(DType dtype, int64_t width, std::initializer_list<Input> operands) {
  return std::ranges::all_of(operands, [&](Input x) {
    return !x.data || (x.dtype == dtype && has_whole_packs(x.data, width));
  });
}

/// Calls `function` with the most that can be said of all `operands`, in rows of `width`.
template <class Function>
void with_access(int64_t width, std::initializer_list<Input> operands, const Function& function) {
  using enum DType;
  if (are_whole_packs_of(bf16, width, operands)) return function(WholePacksOf<bf16>{});
  if (are_whole_packs_of(fp16, width, operands)) return function(WholePacksOf<fp16>{});
  function(AnyPacks{});
}

template <class Access>
__device__ bool moves_whole(const void* address, int count) {
  return Access::kWhole ? count > 0 : count == kPack && has_whole_packs(address, kPack);
}

/// Elements past `count`, and those of an absent input, are zero.
template <class Access = AnyPacks>
__device__ RawPack fetch(Input from, int64_t index, int count) {
  RawPack raw{};
  if (!from.data) return raw;
  const bool narrow = Access::type(from.dtype) != DType::fp32;
  const void* address = static_cast<const char*>(from.data) + index * (narrow ? 2 : 4);
  if (moves_whole<Access>(address, count)) {
    const uint4 low = static_cast<const uint4*>(address)[0];
    const uint4 high = narrow ? uint4{} : static_cast<const uint4*>(address)[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (Access::kWhole || i >= count) break;
    if (narrow) {
      raw.words[i / 2] |= uint32_t{static_cast<const uint16_t*>(address)[i]} << (i % 2 * 16);
    } else {
      raw.words[i] = static_cast<const uint32_t*>(address)[i];
    }
  }
  return raw;
}

__device__ inline Pack unpack(const RawPack& raw, DType dtype) {
  Pack pack;
  const auto half_bits = [&](int i) {
    return static_cast<uint16_t>(raw.words[i / 2] >> (i % 2 * 16));
  };
  if (dtype == DType::bf16) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      pack[i] =
          __uint_as_float(i % 2 == 0 ? raw.words[i / 2] << 16 : raw.words[i / 2] & 0xFFFF0000);
    }
  } else if (dtype == DType::fp16) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) pack[i] = __half2float(__ushort_as_half(half_bits(i)));
  } else {
#pragma unroll
    for (int i = 0; i < kPack; ++i) pack[i] = __uint_as_float(raw.words[i]);
  }
  return pack;
}

/// How PTX names a place in shared memory.
__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Rounds to the nearest bf16, and ties to even, as the instruction that Turing lacks does.
__device__ inline uint32_t bf16_bits(float value) {
  const uint32_t bits = __float_as_uint(value);
  return isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16) % 2) >> 16;
}

/// Two values rounded to a half type, as they are stored.
__device__ inline uint32_t narrow_pair(float first, float second, DType dtype) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
  if (dtype == DType::bf16) return bf16_bits(first) | bf16_bits(second) << 16;
  const __half2_raw halves = __floats2half2_rn(first, second);
  return halves.x | uint32_t{halves.y} << 16;
#else
  uint32_t pair = 0;
  // NOLINTNEXTLINE(bugprone-branch-clone): it does not read the instructions
  if (dtype == DType::bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
#endif
}

__device__ inline RawPack repack(const Pack& pack, DType dtype) {
  RawPack raw{};
  if (dtype == DType::fp32) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) raw.words[i] = __float_as_uint(pack[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kPack; i += 2) raw.words[i / 2] = narrow_pair(pack[i], pack[i + 1], dtype);
  }
  return raw;
}

template <class Access = AnyPacks>
__device__ Pack load(Input from, int64_t index, int count) {
  return unpack(fetch<Access>(from, index, count), Access::type(from.dtype));
}

__device__ inline Pack operator+(Pack a, const Pack& b) {
#pragma unroll
  for (int i = 0; i < kPack; ++i) a[i] += b[i];
  return a;
}

__device__ inline Pack operator*(Pack a, const Pack& b) {
#pragma unroll
  for (int i = 0; i < kPack; ++i) a[i] *= b[i];
  return a;
}

/// The pack of f(0) to f(7).
template <class F>
__device__ Pack generate(const F& f) {
  Pack pack;
#pragma unroll
  for (int i = 0; i < kPack; ++i) pack[i] = f(i);
  return pack;
}

__device__ inline Pack operator+(const Pack& a, float term) {
  return generate([&](int i) { return a[i] + term; });
}

__device__ inline Pack operator*(const Pack& a, float factor) {
  return generate([&](int i) { return a[i] * factor; });
}

__device__ inline float total(const Pack& a) {
  return ((a[0] + a[1]) + (a[2] + a[3])) + ((a[4] + a[5]) + (a[6] + a[7]));
}

/// The compiler may split a plain assignment into four stores, each to a quarter of the sectors.
__device__ inline void store_pack(void* to, uint4 pack) {
  asm("st.global.wb.v4.u32 [%0], {%1,%2,%3,%4};" ::"l"(to), "r"(pack.x), "r"(pack.y), "r"(pack.z),
      "r"(pack.w)
      : "memory");
}

/// Writes the first `count` elements as they are. Given a plain address in place of `to` and
/// `index`, nvcc breaks up the 16-byte stores.
template <class Access>
__device__ void store_raw(Output to, int64_t index, int count, const RawPack& raw) {
  const uint32_t* w = raw.words;
  const bool narrow = to.dtype != DType::fp32;
  void* address = static_cast<char*>(to.data) + index * (narrow ? 2 : 4);
  if (moves_whole<Access>(address, count)) {
    static_cast<uint4*>(address)[0] = {w[0], w[1], w[2], w[3]};
    if (!narrow) static_cast<uint4*>(address)[1] = {w[4], w[5], w[6], w[7]};
    return;
  }
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (Access::kWhole || i >= count) break;
    if (narrow) {
      static_cast<uint16_t*>(address)[i] = static_cast<uint16_t>(w[i / 2] >> (i % 2 * 16));
    } else {
      static_cast<uint32_t*>(address)[i] = w[i];
    }
  }
}

/// Writes the first `count` elements, unless `to` is absent.
template <class Access = AnyPacks>
__device__ void store(Output to, int64_t index, int count, Pack pack) {
  if (!to.data) return;
  to.dtype = Access::type(to.dtype);
  if (to.accumulate) pack = pack + load<Access>({to.data, to.dtype}, index, count);
  store_raw<Access>(to, index, count, repack(pack, to.dtype));
}

}  // namespace hs::kernels::cuda
