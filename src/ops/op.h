// What the file of an op is written with.
#pragma once

#include <initializer_list>
#include <optional>

#include "halfstep/ops.h"
#include "kernels/random.h"
#include "src/autograd/backward.h"
#include "src/ops/autocast_policy.h"
#include "src/runtime/device_array.h"
#include "src/tensor/require.h"
#include "src/tensor/storage.h"

namespace hs {

/// Checks for floating-point inputs of one context, and applies the autocast policy.
DType result_type(const Op& op, std::initializer_list<Tensor> required,
                  std::initializer_list<Tensor> optional = {});

/// Checks int32 indices that go with `values`.
void require_indices(const Op& op, std::string_view name, const Tensor& indices,
                     const Tensor& values);

/// The number of rows along the last axis of `x`, which must not be empty.
int64_t count_rows(const Op& op, const Tensor& x);

/// Checks the arguments of `linear`, and returns the type of its result.
DType check_linear(const Tensor& x, const Tensor& weight, const Tensor& bias);

/// The type that autocast gives to matmuls here, if it is a half type.
std::optional<DType> autocast_half(const Context& context);

/// `x` in `dtype` for an op to read: a parameter's shadow if it has that type, else a conversion.
/// Absent if `x` is.
Tensor autocast_to(const Tensor& x, DType dtype);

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
