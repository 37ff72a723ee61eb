#include "src/ops/op.h"

#include "src/autograd/tape.h"

namespace hs {

DType result_type(const Op& op, std::initializer_list<Tensor> required,
                  std::initializer_list<Tensor> optional) {
  for (const Tensor& input : required) {
    require(static_cast<bool>(input), op.name, "an input is missing");
  }
  const Tensor& first = *required.begin();
  const std::optional<DType> half = autocast_half(first.context());
  DType widest = first.dtype();
  bool any_half = false;
  for (const auto& inputs : {required, optional}) {
    for (const Tensor& input : inputs) {
      if (!input) continue;
      require(input.dtype() != DType::int32, op.name, "needs floating-point inputs, but got int32");
      require(input.context() == first.context(), op.name, "the inputs are of different contexts");
      any_half |= is_half(input.dtype()) || TensorParts::view(input).storage->shadow;
      if (input.dtype() == first.dtype()) continue;
      require(op.cast != Cast::half || half, op.name, "the inputs are ", first.dtype(), " and ",
              input.dtype(), "; cast one, or use Autocast");
      widest = DType::fp32;
    }
  }
  if (!half) return widest;
  const bool half_stream = runtime_of(first.context()).modes.autocast.level() >= OptLevel::O2;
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

std::optional<DType> autocast_half(const Context& context) {
  const DType dtype = runtime_of(context).modes.autocast.dtype();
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
