// The ways to store weights and optimizer state other than as plain floats. Both back ends share
// the arithmetic here, and every kernel reaches such elements through `Stored`.
#pragma once

#include <cmath>
#include <cstring>

#include "kernels/kernel.h"

namespace hs::kernels {

enum class Encoding : uint8_t {
  none,
  split,        // a half type, and 16 more bits: with bf16, all of an fp32 value
  short_split,  // a half type, and 8 more bits
  // These have a code for each element, and a scale for each block of elements.
  first_moment,
  second_moment,
  int8,
  nf4,
};

HS_HOST_DEVICE constexpr bool is_split(Encoding encoding) {
  return encoding == Encoding::split || encoding == Encoding::short_split;
}

HS_HOST_DEVICE constexpr bool has_blocks(Encoding encoding) {
  return encoding >= Encoding::first_moment;
}

/// Contiguous elements. With blocks, they start at a block, and their last block is padded.
struct Stored {
  void* values = nullptr;     // floats, halves or codes; null if absent
  DType dtype = DType::fp32;  // of the floats or halves
  Encoding encoding = Encoding::none;
  void* extras = nullptr;  // the bits below the halves, or the scales
};

template <class To, class From>
HS_HOST_DEVICE To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

/// What is added to a value before it is rounded down. At random, that keeps the changes which are
/// smaller than a step, on average. By default it rounds to the nearest.
class Dither {
 public:
  Dither() = default;
  HS_HOST_DEVICE explicit Dither(uint32_t first) : first_(first), is_random_(true) {}

  /// A fraction of 65536, for the element `index`.
  HS_HOST_DEVICE uint32_t bits(int64_t index) const {
    uint32_t hash = (first_ + static_cast<uint32_t>(index)) * 0x9E3779B1U;
    hash = (hash ^ (hash >> 16)) * 0x85EBCA6BU;
    hash = (hash ^ (hash >> 13)) * 0xC2B2AE35U;
    return is_random_ ? hash >> 16 : 0x8000;
  }

  /// For a `value` from 0 to `most`.
  HS_HOST_DEVICE int round(float value, int most, int64_t index) const {
    const float fixed = value * 65536;
    const int whole =
        (static_cast<int>(fixed < 0x1p24F ? fixed : 0) + static_cast<int>(bits(index))) >> 16;
    return whole < most ? whole : most;
  }

  HS_HOST_DEVICE Dither from(int64_t index) const {
    Dither later = *this;
    later.first_ += static_cast<uint32_t>(index);
    return later;
  }

 private:
  uint32_t first_ = 0;
  bool is_random_ = false;
};

/// A value as one word: a half type with 16 more bits of mantissa. Its upper half is rounded to the
/// nearest, so its lower half is signed.
struct SplitWord {
  HS_HOST_DEVICE static SplitWord of(float value, DType half) {
    const auto bits = same_bits<uint32_t>(value);
    const float size = std::fabs(value);
    if (half == DType::bf16) return {size <= INFINITY ? bits : 0x7FC00000};
    const uint32_t magnitude = size < 0x1p-14F    ? static_cast<int32_t>(size * 0x1p40F)
                               : size < 65536     ? (bits - kRebias) << 4 >> 1
                               : size <= INFINITY ? kFp16Infinity
                                                  : 0x7E000000;
    return {(bits & kSign) | magnitude};
  }

  HS_HOST_DEVICE static SplitWord joined(uint16_t upper, uint16_t lower) {
    return {(uint32_t{upper} << 16) + static_cast<int16_t>(lower)};
  }

  HS_HOST_DEVICE float value(DType half) const {
    if (half == DType::bf16) return same_bits<float>(word);
    const uint32_t magnitude = word & ~kSign;
    const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-40F;
    const uint32_t rebias = magnitude < kFp16Infinity ? kRebias : 2 * kRebias;
    return same_bits<float>(
        (word & kSign) |
        (magnitude < 0x04000000 ? same_bits<uint32_t>(subnormal) : (magnitude >> 3) + rebias));
  }

  /// With zeros for its last 8 bits.
  HS_HOST_DEVICE SplitWord shortened(uint32_t dither) const {
    return {(word + (dither >> 8)) & ~0xFFU};
  }

  HS_HOST_DEVICE uint16_t upper() const { return static_cast<uint16_t>((word + 0x8000) >> 16); }
  HS_HOST_DEVICE uint16_t lower() const { return static_cast<uint16_t>(word); }

  static constexpr uint32_t kSign = 0x80000000;
  static constexpr uint32_t kRebias = 112 << 23;  // between the exponents of fp32 and fp16
  static constexpr uint32_t kFp16Infinity = 0x7C000000;

  uint32_t word;
};

// A block's element is its scale times the `level` of its code. `code` takes a ratio from -1 to 1.

/// The largest level must be exactly 1, or a decoded block would have another scale.
template <int Steps>
  requires(Steps * (1.0F / Steps) == 1)
inline constexpr float kStep = 1.0F / Steps;

/// The steps of both moments' codes are even in the root of the gradient's size. So one large
/// gradient leaves room for neighbours that are ten thousand times smaller.
struct FirstMomentCode {
  static constexpr int kBlock = 32;
  static constexpr int kBits = 8;
  using Scale = float;

  HS_HOST_DEVICE static int code(float ratio, const Dither& dither, int index) {
    const int size = dither.round(127 * std::sqrt(std::fabs(ratio)), 127, index);
    return ratio < 0 ? -size : size;
  }

  HS_HOST_DEVICE static float level(uint8_t code) {
    const auto root = static_cast<float>(static_cast<int8_t>(code));
    return root * std::fabs(root) * kStep<127 * 127>;
  }
};

struct SecondMomentCode {
  static constexpr int kBlock = 32;
  static constexpr int kBits = 8;
  using Scale = float;

  /// Adam divides by this moment, so it stays well above the first moment's smallest step.
  HS_HOST_DEVICE static int code(float ratio, const Dither& dither, int index) {
    const int size = dither.round(255 * std::sqrt(std::sqrt(ratio)), 255, index);
    return ratio > 0 && size < 3 ? 3 : size;
  }

  HS_HOST_DEVICE static float level(uint8_t code) {
    const float root = static_cast<float>(code * code) * kStep<255 * 255>;
    return root * root;
  }
};

struct Int8Code {
  static constexpr int kBlock = 64;
  static constexpr int kBits = 8;
  using Scale = float;

  HS_HOST_DEVICE static int code(float ratio, const Dither& dither, int index) {
    const int size = dither.round(127 * std::fabs(ratio), 127, index);
    return ratio < 0 ? -size : size;
  }

  HS_HOST_DEVICE static float level(uint8_t code) {
    return static_cast<float>(static_cast<int8_t>(code)) * kStep<127>;
  }
};

/// NormalFloat (Dettmers et al., 2023): its levels are quantiles of the normal distribution.
struct Nf4Code {
  static constexpr int kBlock = 64;
  static constexpr int kBits = 4;
  using Scale = uint16_t;  // bf16

  HS_HOST_DEVICE static int code(float ratio, const Dither& /*dither*/, int /*index*/) {
    int nearest = 0;
    HS_UNROLL
    for (uint8_t i = 0; i < 15; ++i) nearest += ratio > (level(i) + level(i + 1)) / 2 ? 1 : 0;
    return nearest;
  }

  HS_HOST_DEVICE static float level(uint8_t code) {
    static constexpr float kLevels[]{-1,           -0.6961928F,  -0.52507305F, -0.39491749F,
                                     -0.28444138F, -0.18477343F, -0.09105004F, 0,
                                     0.0795803F,   0.1609302F,   0.2461123F,   0.33791524F,
                                     0.44070983F,  0.562617F,    0.72295684F,  1};
    return kLevels[code];
  }
};

/// Calls `function` with the code of an encoding that has blocks.
template <class Function>
constexpr auto with_code(Encoding encoding, const Function& function) {
  if (encoding == Encoding::first_moment) return function(FirstMomentCode{});
  if (encoding == Encoding::second_moment) return function(SecondMomentCode{});
  return encoding == Encoding::int8 ? function(Int8Code{}) : function(Nf4Code{});
}

HS_HOST_DEVICE inline float scale_value(float scale) { return scale; }
HS_HOST_DEVICE inline float scale_value(uint16_t scale) {
  return same_bits<float>(uint32_t{scale} << 16);
}

template <class Code>
HS_HOST_DEVICE float decoded(const uint8_t* codes, int index, typename Code::Scale scale) {
  const int bit = index * Code::kBits;
  return scale_value(scale) * Code::level(codes[bit / 8] >> bit % 8 & ((1 << Code::kBits) - 1));
}

/// Writes the codes of `Count` elements of a block, and returns the block's scale. `block` has the
/// `largest` and the `sum` over all who share the block. Decoded values encode to the same bits.
template <class Code, int Count, class Block>
HS_HOST_DEVICE Code::Scale encode_block(const float* values, uint8_t* codes, const Dither& dither,
                                        const Block& block) {
  constexpr float kLeastScale = 1e-28F;  // times the smallest level, it is still a normal number
  // As integers, so that a NaN is the largest.
  auto largest = same_bits<uint32_t>(kLeastScale);
  HS_UNROLL
  for (int i = 0; i < Count; ++i) {
    const uint32_t size = same_bits<uint32_t>(values[i]) & ~SplitWord::kSign;
    largest = size > largest ? size : largest;
  }
  const auto scale = same_bits<float>(block.largest(largest));
  const float inverse = 1 / scale;
  const auto code_of = [&](int i) {
    const float ratio =
        std::fabs(values[i]) == scale ? std::copysign(1.0F, values[i]) : values[i] * inverse;
    return static_cast<uint8_t>(Code::code(ratio, dither, i));
  };
  if constexpr (Code::kBits == 8) {
    HS_UNROLL
    for (int i = 0; i < Count; ++i) codes[i] = code_of(i);
    return scale;
  } else {
    // So few levels gain from the scale that fits them with the least squared error.
    float along = 0;
    float squares = 0;
    HS_UNROLL
    for (int i = 0; i < Count; i += 2) {
      const uint8_t even = code_of(i);
      const uint8_t odd = code_of(i + 1);
      codes[i / 2] = even | odd << 4;
      along += values[i] * Code::level(even) + values[i + 1] * Code::level(odd);
      squares += Code::level(even) * Code::level(even) + Code::level(odd) * Code::level(odd);
    }
    return SplitWord::of(block.sum(along) / std::fmax(block.sum(squares), 1.0F), DType::bf16)
        .upper();
  }
}

/// What the elements of an encoding take.
struct EncodingSizes {
  static constexpr EncodingSizes of(Encoding encoding) {
    if (!has_blocks(encoding)) return {16, 1, encoding == Encoding::split ? 2 : 1};
    return with_code(encoding, []<class Code>(Code) {
      return EncodingSizes{Code::kBits, Code::kBlock, sizeof(typename Code::Scale)};
    });
  }

  constexpr int64_t value_bytes(int64_t elements) const { return elements * bits / 8; }
  constexpr int64_t extra_bytes(int64_t elements) const { return elements / block * extra; }

  int64_t bits;
  int64_t block;
  int64_t extra;  // bytes for each block
};

struct Decode {
  Stored x;
  Output y;
  int64_t size;
};

/// It rounds to the nearest.
struct Encode {
  Input x;
  Stored y;
  int64_t size;
};

void run(const Cpu&, const Decode&);
void run(const Cpu&, const Encode&);
void run(const Cuda&, const Decode&);
void run(const Cuda&, const Encode&);

}  // namespace hs::kernels
