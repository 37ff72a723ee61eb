#pragma once

#include "src/tensor/encoded.h"

namespace hs {

/// Copies of a context's tensors in the host's memory. They belong to a context of their own, so
/// another thread can read them while the first goes on.
class HostCopies {
 public:
  static int64_t bytes_for(const Shape& shape, DType dtype) {
    return kernels::round_up(count_elements(shape) * size_of(dtype), Backend::kAlignment);
  }

  /// Takes `bytes` at once. For a GPU they are pinned, which is slow, but makes copying fast.
  /// Throws OutOfMemory.
  HostCopies(const Context& source, int64_t bytes)
      : memory_(bytes > 0 ? state_of(source).backend->allocate_mapped(bytes) : nullptr),
        bytes_(bytes) {}

  /// Waits for the device. What does not fit gets ordinary memory.
  Tensor add(const Tensor& tensor) {
    Tensor copy = allocate(tensor.shape(), tensor.dtype());
    auto* to = static_cast<std::byte*>(address_of(copy));
    for_each_piece(tensor, [&](const Tensor& piece, int64_t first) {
      const int64_t size = size_of(tensor.dtype());
      const Tensor values = plain(piece, piece.dtype());
      state_of(tensor.context())
          .host.download(to + first * size, address_of(values), bytes_of(piece));
    });
    return copy;
  }

  /// Lets the next copies overwrite those made so far.
  void clear() { used_ = 0; }

 private:
  Tensor allocate(const Shape& shape, DType dtype) {
    const int64_t room = bytes_for(shape, dtype);
    if (room > bytes_ - used_) return uninitialized(host_, shape, dtype);
    std::byte* address = memory_.get() + std::exchange(used_, used_ + room);
    return tensor_over(host_, Memory{memory_, address}, shape, dtype);
  }

  Context host_{Device::cpu(), {.threads = 1}};
  Memory memory_;
  int64_t bytes_;
  int64_t used_ = 0;
};

}  // namespace hs
