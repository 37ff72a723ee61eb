// Packs of encoded elements. With blocks, a pack starts at a multiple of its length, and the
// neighbouring threads that have a block's packs encode them together.
#pragma once

#include "kernels/cuda/pack.cuh"
#include "kernels/encoding.h"

namespace hs::kernels::cuda {

/// The same bytes, in one access.
template <int Count>
struct alignas(Count) Bytes {
  uint8_t at[Count];
};

__device__ inline Bytes<kPack> fetch_bytes(const uint8_t* from, int count) {
  if (count == kPack && reinterpret_cast<uintptr_t>(from) % kPack == 0) {
    return *reinterpret_cast<const Bytes<kPack>*>(from);
  }
  Bytes<kPack> bytes{};
#pragma unroll
  for (int i = 0; i < kPack; ++i) bytes.at[i] = i < count ? from[i] : 0;
  return bytes;
}

__device__ inline void store_bytes(uint8_t* to, int count, const Bytes<kPack>& bytes) {
  if (count == kPack && reinterpret_cast<uintptr_t>(to) % kPack == 0) {
    *reinterpret_cast<Bytes<kPack>*>(to) = bytes;
    return;
  }
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (i < count) to[i] = bytes.at[i];
  }
}

__device__ inline uint16_t half_at(const RawPack& raw, int i) {
  return static_cast<uint16_t>(raw.words[i / 2] >> (i % 2 * 16));
}

template <class Access>
__device__ Pack load_split(Stored from, int64_t index, int count) {
  const RawPack uppers = fetch<Access>({from.values, DType::bf16}, index, count);
  const auto joined = [&](const auto& lower) {
    return generate(
        [&](int i) { return SplitWord::joined(half_at(uppers, i), lower(i)).value(from.dtype); });
  };
  if (from.encoding == Encoding::split) {
    const RawPack lowers = fetch<Access>({from.extras, DType::bf16}, index, count);
    return joined([&](int i) { return half_at(lowers, i); });
  }
  const Bytes<kPack> lowers = fetch_bytes(static_cast<uint8_t*>(from.extras) + index, count);
  return joined([&](int i) { return lowers.at[i] << 8; });
}

template <class Access>
__device__ void store_split(Stored to, int64_t index, int count, const Pack& pack, Dither dither) {
  const bool is_short = to.encoding == Encoding::short_split;
  RawPack uppers{};
  RawPack lowers{};
  Bytes<kPack> short_lowers;
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    SplitWord word = SplitWord::of(pack[i], to.dtype);
    if (is_short) word = word.shortened(dither.bits(i));
    uppers.words[i / 2] |= uint32_t{word.upper()} << (i % 2 * 16);
    lowers.words[i / 2] |= uint32_t{word.lower()} << (i % 2 * 16);
    short_lowers.at[i] = word.lower() >> 8;
  }
  store_raw<Access>({to.values, DType::bf16}, index, count, uppers);
  if (is_short) {
    store_bytes(static_cast<uint8_t*>(to.extras) + index, count, short_lowers);
  } else {
    store_raw<Access>({to.extras, DType::bf16}, index, count, lowers);
  }
}

/// Where the codes and the scale of the pack at `index` lie.
template <class Code>
struct CodedPack {
  using Codes = Bytes<kPack * Code::kBits / 8>;

  __device__ CodedPack(Stored x, int64_t index)
      : codes(static_cast<Codes*>(x.values) + static_cast<uint64_t>(index) / kPack),
        scale(static_cast<Code::Scale*>(x.extras) + static_cast<uint64_t>(index) / Code::kBlock) {}

  __device__ Pack load() const {
    const Codes held = *codes;
    const auto held_scale = *scale;
    return generate([&](int i) { return decoded<Code>(held.at, i, held_scale); });
  }

  __device__ void store(const Pack& pack, Dither dither) const {
    Codes held;
    const auto held_scale = encode_block<Code, kPack>(pack.values, held.at, dither, *this);
    *codes = held;
    if (threadIdx.x % kLanes == 0) *scale = held_scale;
  }

  __device__ static uint32_t largest(uint32_t own) {
    return across_block(own, [](uint32_t a, uint32_t b) { return max(a, b); });
  }

  __device__ static float sum(float own) {
    return across_block(own, [](float a, float b) { return a + b; });
  }

  template <class T, class Combine>
  __device__ static T across_block(T value, const Combine& combine) {
    const unsigned lanes = ((1U << kLanes) - 1) << (threadIdx.x % kWarp / kLanes * kLanes);
#pragma unroll
    for (int step = 1; step < kLanes; step *= 2) {
      value = combine(value, __shfl_xor_sync(lanes, value, step));
    }
    return value;
  }

  static constexpr int kLanes = Code::kBlock / kPack;

  Codes* codes;
  Code::Scale* scale;
};

/// For an encoding without blocks, which may start at any element.
template <class Access = AnyPacks>
__device__ Pack load_master(Stored from, int64_t index, int count) {
  return is_split(from.encoding) ? load_split<Access>(from, index, count)
                                 : load<Access>({from.values, from.dtype}, index, count);
}

template <class Access = AnyPacks>
__device__ void store_master(Stored to, int64_t index, int count, const Pack& pack,
                             Dither dither = {}) {
  is_split(to.encoding) ? store_split<Access>(to, index, count, pack, dither)
                        : store<Access>({to.values, to.dtype}, index, count, pack);
}

}  // namespace hs::kernels::cuda
