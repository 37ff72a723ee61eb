#include "halfstep/tensor.h"

#include <utility>

#include "kernels/copy.h"
#include "src/base/require.h"
#include "src/tensor/encoded.h"

namespace hs {
namespace {

template <class T>
Tensor uploaded(const char* who, const Context& context, Shape shape, const std::vector<T>& values,
                DType dtype) {
  require(count_elements(shape) == std::ssize(values), who, "shape ", shape, " takes ",
          count_elements(shape), " values, but got ", values.size());
  Tensor tensor = uninitialized(context, std::move(shape), dtype);
  state_of(context).host.upload(address_of(tensor), values.data(), tensor.size() * size_of(dtype));
  return tensor;
}

template <class T>
std::vector<T> downloaded(const Tensor& tensor) {
  std::vector<T> values(tensor.size());
  state_of(tensor.context())
      .host.download(values.data(), address_to_read(tensor), bytes_of(tensor));
  return values;
}

}  // namespace

Tensor Tensor::zeros(const Context& context, Shape shape, DType dtype) {
  Tensor tensor = uninitialized(context, std::move(shape), dtype);
  launch(context, kernels::FillBytes{address_of(tensor), tensor.size() * size_of(dtype)});
  return tensor;
}

Tensor Tensor::full(const Context& context, Shape shape, float value, DType dtype) {
  require(dtype != DType::int32, "full", "makes floating-point tensors; for int32 use from_ints");
  Tensor tensor = uninitialized(context, std::move(shape), dtype);
  launch(context, kernels::Fill{out(tensor), tensor.size(), value});
  return tensor;
}

Tensor Tensor::from_floats(const Context& context, Shape shape, const std::vector<float>& values,
                           DType dtype) {
  require(dtype != DType::int32, "from_floats", "for int32 use from_ints");
  const Tensor exact = uploaded("from_floats", context, std::move(shape), values, DType::fp32);
  return dtype == DType::fp32 ? exact : copy_of(exact, dtype);
}

Tensor Tensor::from_ints(const Context& context, Shape shape, const std::vector<int32_t>& values) {
  return uploaded("from_ints", context, std::move(shape), values, DType::int32);
}

Tensor Tensor::wrap(const Context& context, void* data, Shape shape, DType dtype) {
  if (count_elements(shape) == 0) return uninitialized(context, std::move(shape), dtype);
  require(data && reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0, "wrap",
          "the address is null, or not aligned for ", dtype);
  require(state_of(context).backend->reaches(data), "wrap", "the address is not in the memory of ",
          to_string(context.device()), "; from_floats copies from the host");
  // An owner count of zero: it is never freed here, nor taken for a buffer that backward may reuse.
  return tensor_over(context, Memory{Memory{}, static_cast<std::byte*>(data)}, std::move(shape),
                     dtype);
}

void* Tensor::data() const { return address_to_read(*this); }

const Context& Tensor::context() const { return TensorParts::view(*this).storage->context; }

DType Tensor::dtype() const { return TensorParts::view(*this).storage->dtype; }

const Shape& Tensor::shape() const { return TensorParts::view(*this).shape; }

int64_t Tensor::dim(int axis) const { return shape()[resolve_axis("dim", shape(), axis)]; }

int64_t Tensor::size() const { return TensorParts::view(*this).size; }

std::vector<float> Tensor::to_floats() const {
  require(dtype() != DType::int32, "to_floats", "the tensor is int32; use to_ints");
  return downloaded<float>(plain(*this, DType::fp32));
}

std::vector<int32_t> Tensor::to_ints() const {
  require(dtype() == DType::int32, "to_ints", "the tensor is ", dtype(), "; use to_floats");
  return downloaded<int32_t>(*this);
}

float Tensor::item() const {
  require(size() == 1, "item", "needs one element, but the shape is ", shape());
  return to_floats()[0];
}

void Tensor::copy_from(const Tensor& source) const {
  require(source.shape() == shape(), "copy_from", "the source has shape ", source.shape(),
          ", but the destination has ", shape());
  require(source.context() == context(), "copy_from", "the tensors are of different contexts");
  // By address, since wrapped memory may be shared without a common storage.
  copy_elements(
      range_of(source).overlaps(range_of(*this)) ? copy_of(source, source.dtype()) : source, *this);
  note_overwrite(*this);
  ++view_->storage->version;
  if (const Tensor shadow = separate_shadow_of(*this)) shadow.copy_from(*this);
}

Tensor Tensor::detach() const { return TensorParts::with_slot(*this, nullptr); }

}  // namespace hs
