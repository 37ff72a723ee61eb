#include "kernels/cpu/stored.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {
namespace cpu {
namespace {

/// Calls `body(lowers, half)` with the types known at compile time, so that its loop vectorizes.
template <class Body>
void with_split_types(Stored x, int64_t offset, const Body& body) {
  const auto with_half = [&](auto* lowers) {
    if (x.dtype == DType::bf16) {
      vectorized([&] { body(lowers + offset, std::integral_constant<DType, DType::bf16>{}); });
    } else {
      vectorized([&] { body(lowers + offset, std::integral_constant<DType, DType::fp16>{}); });
    }
  };
  x.encoding == Encoding::split ? with_half(static_cast<uint16_t*>(x.extras))
                                : with_half(static_cast<uint8_t*>(x.extras));
}

template <class Lower>
constexpr int kDroppedBits = 16 - 8 * sizeof(Lower);

void join(Stored from, int64_t offset, int64_t count, float* to) {
  const uint16_t* uppers = static_cast<uint16_t*>(from.values) + offset;
  with_split_types(from, offset, [=]<class Lower>(const Lower* lowers, auto half) {
    each(count, [=](int64_t i) {
      to[i] = SplitWord::joined(uppers[i], lowers[i] << kDroppedBits<Lower>).value(half);
    });
  });
}

void split(Stored to, int64_t offset, int64_t count, const float* values, Dither dither) {
  uint16_t* uppers = static_cast<uint16_t*>(to.values) + offset;
  with_split_types(to, offset, [=]<class Lower>(Lower* lowers, auto half) {
    each(count, [=](int64_t i) {
      const SplitWord whole = SplitWord::of(values[i], half);
      const SplitWord word{kDroppedBits<Lower> > 0 ? whole.shortened(dither.bits(i)).word
                                                   : whole.word};
      uppers[i] = word.upper();
      lowers[i] = static_cast<Lower>(word.lower() >> kDroppedBits<Lower>);
    });
  });
}

/// Calls `body(codes, scale, first, size)` for each block, with `first` counted from `offset`.
template <class Code, class Body>
void for_each_block(Stored x, int64_t offset, int64_t count, const Body& body) {
  vectorized([&] {
    for (int64_t first = 0; first < count; first += Code::kBlock) {
      body(static_cast<uint8_t*>(x.values) + (offset + first) * Code::kBits / 8,
           static_cast<Code::Scale*>(x.extras)[(offset + first) / Code::kBlock], first,
           std::min<int64_t>(Code::kBlock, count - first));
    }
  });
}

template <class Code>
void decode_blocks(Stored from, int64_t offset, int64_t count, float* to) {
  for_each_block<Code>(
      from, offset, count, [=](const uint8_t* codes, auto scale, int64_t first, int64_t size) {
        each(size,
             [=](int64_t i) { to[first + i] = decoded<Code>(codes, static_cast<int>(i), scale); });
      });
}

/// One thread has all of a block.
struct WholeBlock {
  static uint32_t largest(uint32_t own) { return own; }
  static float sum(float own) { return own; }
};

template <class Code>
void encode_blocks(Stored to, int64_t offset, int64_t count, const float* values, Dither dither) {
  for_each_block<Code>(to, offset, count,
                       [=](uint8_t* codes, auto& scale, int64_t first, int64_t size) {
                         std::array<float, Code::kBlock> padded{};
                         std::copy_n(values + first, size, padded.begin());
                         scale = encode_block<Code, Code::kBlock>(padded.data(), codes,
                                                                  dither.from(first), WholeBlock{});
                       });
}

}  // namespace

float* decode(Stored from, int64_t offset, int64_t count, float* scratch) {
  if (has_blocks(from.encoding)) {
    with_code(from.encoding,
              [&]<class Code>(Code) { decode_blocks<Code>(from, offset, count, scratch); });
  } else if (is_split(from.encoding)) {
    join(from, offset, count, scratch);
  } else if (is_half(from.dtype)) {
    widen({from.values, from.dtype}, offset, count, scratch);
  } else {
    return from.values ? static_cast<float*>(from.values) + offset : scratch;
  }
  return scratch;
}

void encode(Stored to, int64_t offset, int64_t count, const float* values, Dither dither) {
  if (has_blocks(to.encoding)) {
    with_code(to.encoding,
              [&]<class Code>(Code) { encode_blocks<Code>(to, offset, count, values, dither); });
  } else if (is_split(to.encoding)) {
    split(to, offset, count, values, dither);
  } else if (to.values &&
             (is_half(to.dtype) || static_cast<float*>(to.values) + offset != values)) {
    store({to.values, to.dtype}, offset, count, values);
  }
}

}  // namespace cpu

void run(const Cpu& cpu, const Decode& args) {
  cpu::for_each_run(cpu, args.size, [&](int64_t offset, int64_t count) {
    cpu::Run scratch;
    cpu::store(args.y, offset, count, cpu::decode(args.x, offset, count, scratch.data()));
  });
}

void run(const Cpu& cpu, const Encode& args) {
  cpu::for_each_run(cpu, args.size, [&](int64_t offset, int64_t count) {
    cpu::Run scratch;
    cpu::encode(args.y, offset, count, cpu::load(args.x, offset, count, scratch.data()));
  });
}

}  // namespace hs::kernels
