// CUDA kernels move data eight elements at a time, in 16-byte accesses wherever the address allows.
// The element type is a run-time branch that a whole grid takes the same way, so one kernel serves
// every mix of types.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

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

__device__ inline bool is_whole_and_aligned(const void* address, int count) {
  return count == kPack && reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

/// Elements past `count`, and those of an absent input, are zero.
__device__ inline RawPack fetch(Input from, int64_t index, int count) {
  RawPack raw{};
  if (!from.data) return raw;
  const bool narrow = from.dtype != DType::fp32;
  const void* address = static_cast<const char*>(from.data) + index * (narrow ? 2 : 4);
  if (is_whole_and_aligned(address, count)) {
    const uint4 low = static_cast<const uint4*>(address)[0];
    const uint4 high = narrow ? uint4{} : static_cast<const uint4*>(address)[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (i >= count) break;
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
    for (int i = 0; i < kPack; ++i) pack[i] = __uint_as_float(uint32_t{half_bits(i)} << 16);
  } else if (dtype == DType::fp16) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) pack[i] = __half2float(__ushort_as_half(half_bits(i)));
  } else {
#pragma unroll
    for (int i = 0; i < kPack; ++i) pack[i] = __uint_as_float(raw.words[i]);
  }
  return pack;
}

/// Two values rounded to a half type, as they are stored.
__device__ inline uint32_t narrow_pair(float first, float second, DType dtype) {
  if (dtype == DType::bf16) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
    return pair.x | uint32_t{pair.y} << 16;
  }
  const __half2_raw pair = __floats2half2_rn(first, second);
  return pair.x | uint32_t{pair.y} << 16;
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

__device__ inline Pack load(Input from, int64_t index, int count) {
  return unpack(fetch(from, index, count), from.dtype);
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

__device__ inline Pack operator*(const Pack& a, float factor) {
  return generate([&](int i) { return a[i] * factor; });
}

__device__ inline float total(const Pack& a) {
  return ((a[0] + a[1]) + (a[2] + a[3])) + ((a[4] + a[5]) + (a[6] + a[7]));
}

/// Writes the first `count` elements, unless `to` is absent.
__device__ inline void store(Output to, int64_t index, int count, Pack pack) {
  if (!to.data) return;
  if (to.accumulate) pack = pack + load({to.data, to.dtype}, index, count);
  const RawPack raw = repack(pack, to.dtype);
  const uint32_t* w = raw.words;
  const bool narrow = to.dtype != DType::fp32;
  void* address = static_cast<char*>(to.data) + index * (narrow ? 2 : 4);
  if (is_whole_and_aligned(address, count)) {
    static_cast<uint4*>(address)[0] = {w[0], w[1], w[2], w[3]};
    if (!narrow) static_cast<uint4*>(address)[1] = {w[4], w[5], w[6], w[7]};
    return;
  }
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (i >= count) break;
    if (narrow) {
      static_cast<uint16_t*>(address)[i] = static_cast<uint16_t>(w[i / 2] >> (i % 2 * 16));
    } else {
      static_cast<uint32_t*>(address)[i] = w[i];
    }
  }
}

}  // namespace hs::kernels::cuda
