// The inside of a Tensor, and how kernels get at it.
#pragma once

#include <memory>
#include <utility>

#include "halfstep/tensor.h"
#include "kernels/encoding.h"
#include "src/tensor/context_state.h"
#include "src/tensor/shape.h"

namespace hs {

struct RoundedWeight;

/// Elements that views share. Moving a parameter into an arena changes `memory` and `first` here,
/// so every view of it follows.
struct Storage {
  Context context;
  DType dtype;
  Memory memory;
  int64_t first = 0;  // in elements
  /// A parameter's elements in a half type. Whatever writes the parameter writes this too.
  std::shared_ptr<Storage> shadow;
  /// A frozen parameter that has given up its fp32 master. Ops still choose their types as if it
  /// had one, so that freezing a layer does not change the type of the residual stream.
  bool stands_for_fp32 = false;
  /// Counts the calls of `Tensor::copy_from` on its views.
  int64_t version = 0;

  // See encoded.h. With an encoding, `memory` has the upper halves or the codes.
  kernels::Encoding encoding = kernels::Encoding::none;
  Memory extras{};
  Tensor decoded{};
  /// See rounded_weight.h.
  std::shared_ptr<RoundedWeight> rounded{};
};

struct View {
  std::shared_ptr<Storage> storage;
  int64_t offset;  // in elements
  Shape shape;
  int64_t size;
};

struct TensorParts {
  /// Throws if there is no tensor.
  static const View& view(const Tensor& tensor);
  static const std::shared_ptr<GradientSlot>& slot(const Tensor& tensor) { return tensor.slot_; }
  static Tensor make(std::shared_ptr<Storage> storage, int64_t offset, Shape shape);

  static Tensor with_slot(Tensor tensor, std::shared_ptr<GradientSlot> slot) {
    tensor.slot_ = std::move(slot);
    return tensor;
  }

  /// Whether writing to the elements would go unseen by anyone else.
  static bool is_sole_owner(const Tensor& tensor);
};

inline Storage& storage_of(const Tensor& tensor) { return *TensorParts::view(tensor).storage; }

/// Of its elements as plain numbers, however they are stored.
inline int64_t bytes_of(const Tensor& tensor) { return tensor.size() * size_of(tensor.dtype()); }

Tensor uninitialized(const Context& context, Shape shape, DType dtype);
/// A tensor over the start of `memory`.
Tensor tensor_over(const Context& context, Memory memory, Shape shape, DType dtype);
/// `shape` of the elements of `tensor` from `offset` on, outside autograd.
Tensor view_of(const Tensor& tensor, Shape shape, int64_t offset = 0);
/// New elements with the same values, outside autograd.
Tensor copy_of(const Tensor& tensor, DType dtype);
/// The same elements of a parameter's shadow, or no tensor.
Tensor shadow_of(const Tensor& tensor);
/// The same, unless it is the upper half of the parameter itself.
Tensor separate_shadow_of(const Tensor& tensor);

/// The type that ops take `tensor` to have, when they choose that of their result.
DType nominal_dtype(const Tensor& tensor);

/// `Tensor::copy_from` for elements that nothing has read yet, or whose values stay the same.
void copy_elements(const Tensor& from, const Tensor& to);

ByteRange range_of(const Tensor& tensor);

/// Declares that the next kernels overwrite `tensor`, which an op may have saved for backward.
void note_overwrite(const Tensor& tensor);

/// For a kernel's arguments; null if there is no tensor.
void* address_of(const Tensor& tensor);
/// The same for a kernel that reads it.
void* address_to_read(const Tensor& tensor);

/// Launches a collective on the elements of `tensor`. Encoded ones can be sent, but not summed.
void exchange(kernels::Collective::Kind kind, const Tensor& tensor);

template <class T>
T* data(const Tensor& tensor) {
  return static_cast<T*>(address_to_read(tensor));
}

inline kernels::Input in(const Tensor& tensor) {
  return tensor ? kernels::Input{address_to_read(tensor), tensor.dtype()} : kernels::Input{};
}

inline kernels::Output out(const Tensor& tensor) {
  return tensor ? kernels::Output{address_of(tensor), tensor.dtype()} : kernels::Output{};
}

}  // namespace hs
