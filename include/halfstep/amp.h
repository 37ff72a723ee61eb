#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "halfstep/dtype.h"

namespace hs {

#pragma GCC visibility push(default)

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

/// A precision and an opt level. O0 makes a half precision fp32, and fp32 and tf32 are always O0.
class Amp {
 public:
  /// A Precision alone converts to one. Without `fp8_head`, `linear_cross_entropy` stays in bf16
  /// when the precision is fp8.
  constexpr Amp(Precision precision = Precision::fp32, OptLevel level = OptLevel::O1,
                bool fp8_head = true)
      : precision_(level == OptLevel::O0 && is_half(dtype_of(precision)) ? Precision::fp32
                                                                         : precision),
        level_(is_half(dtype_of(precision)) ? level : OptLevel::O0),
        fp8_head_(fp8_head) {}

  constexpr Precision precision() const { return precision_; }
  constexpr OptLevel level() const { return level_; }
  constexpr DType dtype() const { return dtype_of(precision_); }
  constexpr bool fp8_head() const { return fp8_head_; }

 private:
  Precision precision_;
  OptLevel level_;
  bool fp8_head_;
};

#pragma GCC visibility pop

}  // namespace hs
