#include "src/tensor/encoded.h"

#include "src/base/require.h"

namespace hs {
namespace {

using kernels::Encoding;
using kernels::EncodingSizes;

Memory zeroed(const Context& context, int64_t bytes) {
  return storage_of(Tensor::zeros(context, {kernels::ceil_div(bytes, 4)})).memory;
}

Memory from_byte(const Memory& memory, int64_t offset) { return {memory, memory.get() + offset}; }

int64_t first_element(const Tensor& tensor) {
  return storage_of(tensor).first + TensorParts::view(tensor).offset;
}

/// How far into a block it starts.
int64_t misalignment(const Tensor& tensor) {
  return first_element(tensor) % EncodingSizes::of(encoding_of(tensor)).block;
}

}  // namespace

Tensor encoded_zeros(const Context& context, Shape shape, Encoding encoding, DType dtype) {
  if (encoding == Encoding::none) return Tensor::zeros(context, std::move(shape), dtype);
  const auto sizes = EncodingSizes::of(encoding);
  const int64_t padded = kernels::round_up(count_elements(shape), sizes.block);
  Tensor tensor =
      tensor_over(context, zeroed(context, sizes.value_bytes(padded)), std::move(shape), dtype);
  storage_of(tensor).encoding = encoding;
  storage_of(tensor).extras = zeroed(context, sizes.extra_bytes(padded));
  return tensor;
}

Tensor split_over(const Tensor& halves, Encoding encoding) {
  const Context& context = halves.context();
  const Memory uppers = from_byte(storage_of(halves).memory, 2 * first_element(halves));
  Tensor masters = tensor_over(context, uppers, halves.shape(), DType::fp32);
  Storage& storage = storage_of(masters);
  storage.shadow = std::make_shared<Storage>(Storage{context, halves.dtype(), uppers});
  storage.encoding = encoding;
  storage.extras = zeroed(context, EncodingSizes::of(encoding).extra_bytes(halves.size()));
  return masters;
}

Encoding encoding_of(const Tensor& tensor) { return storage_of(tensor).encoding; }

kernels::Stored stored(const Tensor& tensor) {
  if (!tensor) return {};
  const Storage& storage = storage_of(tensor);
  if (storage.encoding == Encoding::none) return {address_to_read(tensor), storage.dtype};
  if (const auto& check = state_of(storage.context).before_read) check(tensor);
  const std::vector<Tensor> parts = stored_parts(tensor);
  return {address_of(parts[0]), storage.shadow ? storage.shadow->dtype : storage.dtype,
          storage.encoding, address_of(parts[1])};
}

std::vector<Tensor> stored_parts(const Tensor& tensor) {
  const Storage& storage = storage_of(tensor);
  if (storage.encoding == Encoding::none) return {tensor};
  const auto sizes = EncodingSizes::of(storage.encoding);
  const auto part = [&](const Memory& memory, int64_t offset, int64_t bytes) {
    return tensor_over(storage.context, from_byte(memory, offset), {bytes / 2}, DType::bf16);
  };
  const int64_t first = first_element(tensor);
  return {part(storage.memory, sizes.value_bytes(first), sizes.value_bytes(tensor.size())),
          part(storage.extras, sizes.extra_bytes(first), sizes.extra_bytes(tensor.size()))};
}

Tensor plain(const Tensor& tensor, DType dtype) {
  return tensor.dtype() == dtype && encoding_of(tensor) == Encoding::none ? tensor
                                                                          : copy_of(tensor, dtype);
}

void decode(const Tensor& from, const Tensor& to) {
  if (const int64_t before = misalignment(from); before > 0) {
    const Tensor blocks = copy_of(view_of(from, {before + from.size()}, -before), to.dtype());
    copy_elements(view_of(blocks, from.shape(), before), to);
  } else {
    launch(to.context(), kernels::Decode{stored(from), out(to), to.size()});
  }
}

void encode(const Tensor& from, const Tensor& to) {
  require(misalignment(to) == 0, "copy_from", "a quantized weight is written in whole rows");
  if (encoding_of(from) == Encoding::none) {
    launch(to.context(), kernels::Encode{in(from), stored(to), to.size()});
    return;
  }
  for_each_piece(from, [&](const Tensor& piece, int64_t first) {
    encode(plain(piece, piece.dtype()), view_of(to, piece.shape(), first));
  });
}

Tensor decoded_copy(const Tensor& tensor) {
  const View& view = TensorParts::view(tensor);
  Tensor& copy = view.storage->decoded;
  if (!copy || copy.size() < view.offset + view.size) {
    state_of(tensor.context()).recorder.outside_capture([&] {
      copy = uninitialized(tensor.context(), {view.offset + view.size}, tensor.dtype());
    });
  }
  Tensor own = view_of(copy, tensor.shape(), view.offset);
  decode(tensor, own);
  return own;
}

}  // namespace hs
