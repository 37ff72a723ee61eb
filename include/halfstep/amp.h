#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "halfstep/dtype.h"

namespace [[gnu::visibility("default")]] hs {

/// How much of a model is in the half type, as in Apex.
enum class OptLevel : uint8_t {
  O0,  ///< nothing
  O1,  ///< matmuls and attention
  O2,  ///< the residual stream too
  O3,  ///< the weights too: no fp32 masters and, by default, no loss scaling
};

constexpr std::string_view name_of(OptLevel level) {
  return std::array{"O0", "O1", "O2", "O3"}[static_cast<size_t>(level)];
}

/// Which linear layers `Precision::fp8` applies to. The others stay in bf16.
struct Fp8Options {
  /// That of `linear_cross_entropy`.
  bool head = true;
  /// Also those that are too small to gain from it.
  bool small_layers = false;
};

/// A precision and an opt level. O0 makes a half precision fp32, and fp32 and tf32 are always O0.
class Amp {
 public:
  /// A Precision alone converts to one.
  constexpr Amp(Precision precision = Precision::fp32, OptLevel level = OptLevel::O1,
                Fp8Options fp8 = {})
      : precision_(level == OptLevel::O0 && is_half(dtype_of(precision)) ? Precision::fp32
                                                                         : precision),
        level_(is_half(dtype_of(precision)) ? level : OptLevel::O0),
        fp8_(fp8) {}

  constexpr Precision precision() const { return precision_; }
  constexpr OptLevel level() const { return level_; }
  constexpr DType dtype() const { return dtype_of(precision_); }
  constexpr Fp8Options fp8() const { return fp8_; }

 private:
  Precision precision_;
  OptLevel level_;
  Fp8Options fp8_;
};

}  // namespace hs
