#include "src/tensor/storage.h"

#include "src/tensor/require.h"

namespace hs {

const View& TensorParts::view(const Tensor& tensor) {
  require(static_cast<bool>(tensor), "Tensor", "this handle holds no tensor");
  return *tensor.view_;
}

Tensor TensorParts::make(std::shared_ptr<Storage> storage, int64_t offset, Shape shape) {
  const int64_t size = count_elements(shape);
  Tensor tensor;
  tensor.view_ =
      std::make_shared<const View>(View{std::move(storage), offset, std::move(shape), size});
  return tensor;
}

bool TensorParts::is_sole_owner(const Tensor& tensor) {
  const auto& storage = view(tensor).storage;
  return tensor.view_.use_count() == 1 && storage.use_count() == 1 &&
         storage->memory.use_count() == 1;
}

int64_t count_elements(const Shape& shape) {
  constexpr int64_t kMostElements = int64_t{1} << 56;
  int64_t count = 1;
  for (const int64_t size : shape) {
    require(size >= 0, "Tensor", "shape ", shape, " has a negative size");
    require(size == 0 || count <= kMostElements / size, "Tensor", "shape ", shape, " is too large");
    count *= size;
  }
  return count;
}

Tensor uninitialized(const Context& context, Shape shape, DType dtype) {
  Memory memory = runtime_of(context).allocate(count_elements(shape) * size_of(dtype));
  return tensor_over(context, std::move(memory), std::move(shape), dtype);
}

Tensor tensor_over(const Context& context, Memory memory, Shape shape, DType dtype) {
  return TensorParts::make(std::make_shared<Storage>(Storage{context, dtype, std::move(memory)}), 0,
                           std::move(shape));
}

Tensor view_of(const Tensor& tensor, Shape shape, int64_t offset) {
  const View& view = TensorParts::view(tensor);
  return TensorParts::make(view.storage, view.offset + offset, std::move(shape));
}

Tensor copy_of(const Tensor& tensor, DType dtype) {
  Tensor copy = uninitialized(tensor.context(), tensor.shape(), dtype);
  copy.copy_from(tensor);
  return copy;
}

Tensor shadow_of(const Tensor& tensor) {
  const View& view = TensorParts::view(tensor);
  if (!view.storage->shadow) return {};
  return TensorParts::make(view.storage->shadow, view.offset, view.shape);
}

void* address_of(const Tensor& tensor) {
  if (!tensor) return nullptr;
  const View& view = TensorParts::view(tensor);
  const Storage& storage = *view.storage;
  runtime_of(storage.context).use(storage.memory, view.size * size_of(storage.dtype));
  return storage.memory.get() + (storage.first + view.offset) * size_of(storage.dtype);
}

void exchange(kernels::Collective::Kind kind, const Tensor& tensor) {
  runtime_of(tensor.context()).exchange(kind, address_of(tensor), tensor.size(), tensor.dtype());
}

}  // namespace hs
