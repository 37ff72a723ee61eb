#include "src/tensor/storage.h"

#include "kernels/copy.h"
#include "src/base/require.h"
#include "src/tensor/encoded.h"

namespace hs {
namespace {

bool is_encoded(const Tensor& tensor) { return encoding_of(tensor) != kernels::Encoding::none; }

int64_t stored_bytes(const Storage& storage, int64_t elements) {
  return storage.encoding == kernels::Encoding::none
             ? elements * size_of(storage.dtype)
             : kernels::EncodingSizes::of(storage.encoding).value_bytes(elements);
}

std::byte* first_byte(const View& view) {
  const Storage& storage = *view.storage;
  return storage.memory.get() + stored_bytes(storage, storage.first + view.offset);
}

}  // namespace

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

Tensor uninitialized(const Context& context, Shape shape, DType dtype) {
  Memory memory = state_of(context).allocator.allocate(count_elements(shape) * size_of(dtype));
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
  copy_elements(tensor, copy);
  return copy;
}

Tensor shadow_of(const Tensor& tensor) {
  const View& view = TensorParts::view(tensor);
  if (!view.storage->shadow) return {};
  return TensorParts::make(view.storage->shadow, view.offset, view.shape);
}

Tensor separate_shadow_of(const Tensor& tensor) {
  return is_encoded(tensor) ? Tensor{} : shadow_of(tensor);
}

DType nominal_dtype(const Tensor& tensor) {
  return TensorParts::view(tensor).storage->stands_for_fp32 ? DType::fp32 : tensor.dtype();
}

void copy_elements(const Tensor& from, const Tensor& to) {
  require((from.dtype() == DType::int32) == (to.dtype() == DType::int32), "copy_from",
          "cannot convert ", from.dtype(), " to ", to.dtype());
  if (is_encoded(to)) {
    encode(from, to);
  } else if (is_encoded(from)) {
    decode(from, to);
  } else if (from.dtype() == to.dtype()) {
    launch(to.context(), kernels::CopyBytes{address_to_read(from), address_of(to), bytes_of(to)});
  } else {
    launch(to.context(), kernels::Convert{in(from), out(to), to.size()});
  }
}

ByteRange range_of(const Tensor& tensor) {
  const View& view = TensorParts::view(tensor);
  return ByteRange::of(first_byte(view), stored_bytes(*view.storage, view.size));
}

void note_overwrite(const Tensor& tensor) {
  ContextState& state = state_of(tensor.context());
  state.overwrites.note(range_of(tensor));
  if (Recording* recording = state.recorder.recording())
    recording->written.insert(range_of(tensor));
}

void* address_of(const Tensor& tensor) {
  if (!tensor) return nullptr;
  if (is_encoded(tensor)) return address_of(decoded_copy(tensor));
  const View& view = TensorParts::view(tensor);
  const Storage& storage = *view.storage;
  require(storage.memory || view.size == 0, "Tensor",
          "a weight that is being loaded has no values yet");
  state_of(storage.context).executor.hold(storage.memory, view.size * size_of(storage.dtype));
  return first_byte(view);
}

void* address_to_read(const Tensor& tensor) {
  if (!tensor) return nullptr;
  if (const auto& check = state_of(tensor.context()).before_read) check(tensor);
  return address_of(tensor);
}

void exchange(kernels::Collective::Kind kind, const Tensor& tensor) {
  ContextState& state = state_of(tensor.context());
  for (const Tensor& part : stored_parts(tensor)) {
    state.communicator.launch(state.executor, kind, address_of(part), part.size(), part.dtype());
  }
}

}  // namespace hs
