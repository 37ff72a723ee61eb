// A GPU takes a few hundred cycles to divide by a number that the compiler does not know.
#pragma once

#include <bit>

#include "kernels/kernel.h"

namespace hs::kernels {

/// A positive int that the host has prepared, so that dividing by it takes one multiplication.
/// Dividends must not be negative.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value)
      : value_(static_cast<int>(value)),
        shift_(31 + static_cast<int>(std::bit_width(static_cast<uint32_t>(value - 1)))),
        reciprocal_(static_cast<uint32_t>(ceil_div(int64_t{1} << shift_, value))) {}

  HS_HOST_DEVICE operator int() const { return value_; }

  friend HS_HOST_DEVICE int operator/(int dividend, Divisor d) {
    return static_cast<int>(uint64_t{d.reciprocal_} * static_cast<uint32_t>(dividend) >> d.shift_);
  }
  friend HS_HOST_DEVICE int operator%(int dividend, Divisor d) {
    return dividend - dividend / d * d.value_;
  }

 private:
  int value_ = 1;
  int shift_ = 0;
  uint32_t reciprocal_ = 1;
};

}  // namespace hs::kernels
