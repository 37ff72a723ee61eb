// What the file of an op is written with.
#pragma once

#include <initializer_list>
#include <optional>

#include "halfstep/ops.h"
#include "kernels/random.h"
#include "kernels/reduce.h"
#include "src/autograd/backward.h"
#include "src/autograd/state.h"
#include "src/base/require.h"
#include "src/ops/autocast_policy.h"
#include "src/tensor/device_array.h"
#include "src/tensor/storage.h"

namespace hs {

/// Checks for floating-point inputs of one context, and applies the autocast policy.
DType result_type(const Op& op, const std::vector<Tensor>& required,
                  const std::vector<Tensor>& optional = {});

/// Checks that the tensors are all there, and of one context.
void require_one_context(const Op& op, const std::vector<Tensor>& tensors);

/// Checks int32 indices that go with `values`.
void require_indices(const Op& op, std::string_view name, const Tensor& indices,
                     const Tensor& values);

/// The number of rows along the last axis of `x`, which must not be empty.
int64_t count_rows(const Op& op, const Tensor& x);

/// How `axis` lies among the others.
kernels::Axis around(const Shape& shape, size_t axis);

/// Unlike `Tensor::from_floats`, it may be part of a Graph.
template <class T>
Tensor constant(const Context& context, Shape shape, const std::vector<T>& values, DType dtype) {
  return tensor_over(context, DeviceArray<T>::constant(context, values).memory(), std::move(shape),
                     dtype);
}

/// The type that autocast gives to matmuls here, if it is a half type.
std::optional<DType> autocast_half(const Context& context);

/// `x` in `dtype` for an op to read: a parameter's shadow if it has that type, else a conversion.
/// Absent if `x` is.
Tensor autocast_to(const Tensor& x, DType dtype);

/// `concat` straight into `dtype`, which its gradient then has too.
Tensor concat_as(DType dtype, const std::vector<Tensor>& tensors, int axis);

/// `tensor`, or a copy if it lacks the 16-byte alignment that tensor cores need, as a slice may.
Tensor aligned(const Tensor& tensor);

/// One op's dropout: its rate and the key from which forward and backward draw the same mask.
class DropoutDraw {
 public:
  DropoutDraw(const Op& op, const Context& context, float rate);

  /// 0 under Inference.
  float rate() const { return key_ ? rate_ : 0; }
  const kernels::RandomKey* key() const { return key_ ? key_->data() : nullptr; }

 private:
  float rate_;
  std::optional<DeviceArray<kernels::RandomKey>> key_;
};

}  // namespace hs
