#include "src/ops/op.h"

namespace hs {

void require_one_context(const Op& op, const std::vector<Tensor>& tensors) {
  for (const Tensor& input : tensors) {
    require(static_cast<bool>(input), op.name, "an input is missing");
    require(input.context() == tensors[0].context(), op.name,
            "the inputs are of different contexts");
  }
}

DType result_type(const Op& op, const std::vector<Tensor>& required,
                  const std::vector<Tensor>& optional) {
  require_one_context(op, required);
  const Tensor& first = required[0];
  const std::optional<DType> half = autocast_half(first.context());
  DType widest = nominal_dtype(first);
  bool any_half = false;
  for (const auto* inputs : {&required, &optional}) {
    for (const Tensor& input : *inputs) {
      if (!input) continue;
      require(input.dtype() != DType::int32, op.name, "needs floating-point inputs, but got int32");
      require(input.context() == first.context(), op.name, "the inputs are of different contexts");
      any_half |= is_half(input.dtype()) || TensorParts::view(input).storage->shadow;
      if (nominal_dtype(input) == nominal_dtype(first)) continue;
      require(op.cast != Cast::half || half, op.name, "the inputs are ", nominal_dtype(first),
              " and ", nominal_dtype(input), "; cast one, or use Autocast");
      widest = DType::fp32;
    }
  }
  if (!half) return widest;
  const bool half_stream = modes_of(first.context()).autocast.level() >= OptLevel::O2;
  switch (op.cast) {
    case Cast::half: return *half;
    case Cast::fp32: return DType::fp32;
    case Cast::stream: return half_stream ? *half : DType::fp32;
    case Cast::widest: break;
  }
  return half_stream && any_half ? *half : widest;
}

void require_indices(const Op& op, std::string_view name, const Tensor& indices,
                     const Tensor& values) {
  require(indices && indices.dtype() == DType::int32, op.name, name, " must be an int32 tensor");
  require(indices.context() == values.context(), op.name, "the inputs are of different contexts");
}

int64_t count_rows(const Op& op, const Tensor& x) {
  require(x.rank() > 0 && x.dim(-1) > 0, op.name,
          "needs a last dimension of at least 1, but the shape is ", x.shape());
  return x.size() / x.dim(-1);
}

kernels::Axis around(const Shape& shape, size_t axis) {
  const auto at = shape.begin() + static_cast<int64_t>(axis);
  return {count_elements({shape.begin(), at}), *at, count_elements({at + 1, shape.end()})};
}

std::optional<DType> autocast_half(const Context& context) {
  const DType dtype = modes_of(context).autocast.dtype();
  return is_half(dtype) ? std::optional{dtype} : std::nullopt;
}

Tensor autocast_to(const Tensor& x, DType dtype) {
  if (!x || x.dtype() == dtype) return x;
  if (x.dtype() != DType::fp32) return cast(x, dtype);
  // Every kernel can write an fp32 gradient, so this conversion needs no backward of its own.
  const Tensor shadow = shadow_of(x);
  return TensorParts::with_slot(shadow && shadow.dtype() == dtype ? shadow : copy_of(x, dtype),
                                TensorParts::slot(x));
}

Tensor aligned(const Tensor& tensor) {
  const bool is_aligned = reinterpret_cast<uintptr_t>(address_of(tensor)) % 16 == 0;
  return is_aligned ? tensor : copy_of(tensor, tensor.dtype());
}

}  // namespace hs
