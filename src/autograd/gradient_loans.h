// Activations are at their most when the forward pass ends, and no gradient holds anything yet. So
// what an op keeps for backward can lie in the gradients of earlier layers, which are written
// later.
#pragma once

#include <functional>
#include <vector>

#include "src/autograd/tape.h"
#include "src/base/scoped_value.h"
#include "src/tensor/storage.h"

namespace hs {

/// Lends idle gradients to `room_until_backward` for as long as it exists.
class GradientLoans {
 public:
  /// Taking a loan back stalls the side stream, which only kernels that fill the GPU do not miss.
  static constexpr int64_t kLeastBytes = 32 << 20;

  /// `gradients` are views of one array, in its order. They hold nothing, and nothing reads them
  /// before backward has written them.
  GradientLoans(const Context& context, const std::vector<Tensor>& gradients,
                int64_t least_bytes = kLeastBytes);

  /// From the earliest gradients that have room, and not from those after `leaf`'s, which backward
  /// writes sooner. No tensor if there is no room.
  Tensor borrow(const Shape& shape, DType dtype, const GradientSlot* leaf = nullptr);
  int64_t least_bytes() const { return least_bytes_; }

  /// Frees the gradient of `leaf` to be written, and lends no more. `finish` is to complete the
  /// kernels that may still read a loan. One that is needed even then, as by a layer that is used
  /// twice, is moved.
  void take_back(const GradientSlot& leaf, const std::function<void()>& finish);

 private:
  struct Loan {
    ByteRange range;
    std::weak_ptr<Storage> storage;
    int64_t size;
  };

  int64_t least_bytes_;
  std::vector<Tensor> idle_;  // stretches of neighbouring gradients
  std::vector<Loan> loans_;   // in the order of their addresses
  ScopedValue<GradientLoans*> current_;
};

/// `uninitialized`, for a tensor that never leaves the op which reads `weight`. That op's backward
/// must ask for its address anew.
Tensor room_until_backward(const Tensor& weight, Shape shape, DType dtype);

}  // namespace hs
