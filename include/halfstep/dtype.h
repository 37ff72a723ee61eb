#pragma once

#include <cstdint>
#include <string_view>

namespace [[gnu::visibility("default")]] hs {

/// How a tensor's elements are stored.
enum class DType : uint8_t { fp32, fp16, bf16, int32 };

/// The arithmetic of matmuls and attention. `fp32` never uses TF32. `fp8` is bf16, except that
/// the linear layers of a training step round their factors to 8 bits.
enum class Precision : uint8_t { fp32, tf32, fp16, bf16, fp8 };

constexpr bool is_half(DType dtype) { return dtype == DType::fp16 || dtype == DType::bf16; }

constexpr int64_t size_of(DType dtype) { return is_half(dtype) ? 2 : 4; }

constexpr DType dtype_of(Precision precision) {
  if (precision == Precision::fp16) return DType::fp16;
  return precision == Precision::bf16 || precision == Precision::fp8 ? DType::bf16 : DType::fp32;
}

constexpr std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::fp32: return "fp32";
    case DType::fp16: return "fp16";
    case DType::bf16: return "bf16";
    case DType::int32: return "int32";
  }
  return "?";
}

constexpr std::string_view name_of(Precision precision) {
  if (precision == Precision::fp8) return "fp8";
  return precision == Precision::tf32 ? "tf32" : name_of(dtype_of(precision));
}

}  // namespace hs
