#pragma once

#include "halfstep/ops.h"
#include "src/tensor/encoded.h"

namespace hs {

/// Whether every element is. It is found on the device, a piece at a time.
inline bool is_finite(const Tensor& tensor) {
  Tensor zero = Tensor::zeros(tensor.context(), {});
  for_each_piece(tensor, [&](const Tensor& piece, int64_t /*first*/) {
    zero = add(zero, cast(sum(scale(plain(piece, piece.dtype()), 0)), DType::fp32));
  });
  return zero.item() == 0;
}

}  // namespace hs
