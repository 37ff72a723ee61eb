#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "halfstep/context.h"
#include "halfstep/dtype.h"

namespace hs {
struct GradientSlot;
struct TensorParts;
struct View;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

/// Sizes, outermost first. A scalar has none.
using Shape = std::vector<int64_t>;

/// Such as "[32, 128]".
std::string to_string(const Shape& shape);

/// A cheap handle to contiguous elements on a device. Copies share the elements.
class Tensor {
 public:
  /// No tensor, as for an absent bias.
  Tensor() = default;

  static Tensor zeros(const Context& context, Shape shape, DType dtype = DType::fp32);
  static Tensor full(const Context& context, Shape shape, float value, DType dtype = DType::fp32);
  static Tensor from_floats(const Context& context, Shape shape, const std::vector<float>& values,
                            DType dtype = DType::fp32);
  static Tensor from_ints(const Context& context, Shape shape, const std::vector<int32_t>& values);

  /// A tensor over memory of your own on the context's device, without a copy. The memory must
  /// outlive the tensor, its views, and the graphs and started work that use it.
  static Tensor wrap(const Context& context, void* data, Shape shape, DType dtype = DType::fp32);

  explicit operator bool() const { return view_ != nullptr; }

  const Context& context() const;
  DType dtype() const;
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  /// The size along `axis`; -1 is the last.
  int64_t dim(int axis) const;
  /// The number of elements.
  int64_t size() const;

  /// The address of the elements on the device, for the work of `Context::launch`. Take it just
  /// before that call. Write to a parameter only with `copy_from`, which keeps its shadow in step.
  void* data() const;

  /// These wait for the device.
  std::vector<float> to_floats() const;
  std::vector<int32_t> to_ints() const;
  float item() const;

  /// Overwrites the elements, converting between floating-point types. It has no gradient, and a
  /// backward pass that needs the old values throws.
  void copy_from(const Tensor& source) const;

  bool requires_grad() const;
  /// The gradient of a parameter or a `variable`, or no tensor if none has reached it. The next
  /// backward pass writes to the same elements.
  Tensor grad() const;
  /// The same elements, cut off from autograd.
  Tensor detach() const;

 private:
  friend struct TensorParts;

  std::shared_ptr<const View> view_;
  std::shared_ptr<GradientSlot> slot_;
};

struct NamedTensor {
  std::string name{};
  Tensor tensor{};
};

}  // namespace hs
