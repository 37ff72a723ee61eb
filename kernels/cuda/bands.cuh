#pragma once

#include "kernels/cuda/fragment.cuh"
#include "kernels/divisor.h"

namespace hs::kernels::cuda {

/// An order of a grid's cells that keeps those in work together close: one band of columns after
/// another, and each band row by row.
class Bands {
 public:
  Bands() = default;
  Bands(int64_t rows, int64_t columns, int64_t width)
      : rows_(static_cast<int>(rows)),
        columns_(static_cast<int>(columns)),
        width_(width),
        last_width_((columns - 1) % width + 1),
        area_(width * rows) {}

  HS_HOST_DEVICE int rows() const { return rows_; }
  HS_HOST_DEVICE int columns() const { return columns_; }
  HS_HOST_DEVICE int count() const { return rows_ * columns_; }

  __device__ Corner cell(int index) const {
    const int first = index / area_ * width_;
    const Divisor width = first + width_ <= columns_ ? width_ : last_width_;
    const int within = index - first * rows_;
    return {within / width, first + within % width};
  }

 private:
  int rows_ = 0;
  int columns_ = 0;
  Divisor width_;
  Divisor last_width_;
  Divisor area_;
};

}  // namespace hs::kernels::cuda
