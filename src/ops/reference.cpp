#include "src/ops/reference.h"

#include <cmath>

#include "halfstep/autocast.h"
#include "kernels/attention.h"
#include "src/ops/op.h"

namespace hs {
namespace {

void note_reference(const Op& op, const Context& context) {
  runtime_of(context).note(op.name, "composed of plain ops", runtime_of(context).why_reference());
}

Tensor causal_mask(const Context& context, int64_t length) {
  Tensor mask = uninitialized(context, {length, length}, DType::fp32);
  launch(context, kernels::FillCausalMask{out(mask), length});
  return mask;
}

/// Unlike `Tensor::from_floats`, it may be part of a Graph.
template <class T>
Tensor constant(const Context& context, Shape shape, const std::vector<T>& values, DType dtype) {
  return tensor_over(context, DeviceArray<T>::constant(context, values).memory(), std::move(shape),
                     dtype);
}

/// `qkv` with a copy of its keys and values for every query head.
Tensor ungrouped(const Tensor& qkv, const kernels::QkvShape& s) {
  if (s.group() == 1) return qkv;
  std::vector<int32_t> slots;
  for (const auto part : {kernels::Part::queries, kernels::Part::keys, kernels::Part::values}) {
    for (uint32_t head = 0; head < s.heads; ++head) {
      slots.push_back(static_cast<int32_t>(s.slot(part, head)));
    }
  }
  const Tensor by_head = transpose(reshape(qkv, {s.tokens(), s.all_heads(), s.head_size}), 0, 1);
  const Tensor picked = embedding(constant(qkv.context(), {3 * s.heads}, slots, DType::int32),
                                  reshape(by_head, {s.all_heads(), s.tokens() * s.head_size}));
  return transpose(reshape(picked, {3 * s.heads, s.tokens(), s.head_size}), 0, 1);
}

}  // namespace

Tensor reference_norm(const Op& op, bool centered, const Tensor& x, const Tensor& weight,
                      const Tensor& bias, float eps) {
  note_reference(op, x.context());
  const Autocast off{x.context(), Precision::fp32};
  const int64_t width = x.dim(-1);
  Tensor y = cast(x, DType::fp32);
  if (centered) y = sub(y, repeat(mean(y, -1), -1, width));
  const Tensor variance = add(mean(mul(y, y), -1), Tensor::full(x.context(), {}, eps));
  y = mul(y, repeat(rsqrt(variance), -1, width));
  if (weight) y = mul(y, weight);
  return bias ? add(y, bias) : y;
}

Tensor reference_attention(const Tensor& qkv, const kernels::QkvShape& shape,
                           const AttentionOptions& options) {
  note_reference(kAttention, qkv.context());
  std::optional<Autocast> off;
  if (autocast_half(qkv.context())) off.emplace(qkv.context(), Precision::fp32);
  const int64_t batch = shape.batch;
  const int64_t length = shape.length;
  const int64_t heads = shape.heads;
  const int64_t head_size = shape.head_size;

  const Tensor whole = ungrouped(cast(qkv, DType::fp32), shape);
  const Tensor by_part = transpose(reshape(whole, {batch * length, 3, heads * head_size}), 0, 1);
  const Tensor by_head = transpose(reshape(by_part, {3 * batch, length, heads, head_size}), 1, 2);
  const auto part = [&](int64_t i) { return slice(by_head, i * batch, (i + 1) * batch); };

  const Tensor q = scale(part(0), 1 / std::sqrt(static_cast<float>(head_size)));
  Tensor scores = matmul(q, part(1), {.transpose_b = true});
  if (options.causal) scores = add(scores, causal_mask(qkv.context(), length));
  const Tensor weights = dropout(softmax(scores), options.dropout);
  return reshape(transpose(matmul(weights, part(2)), 1, 2), {batch, length, heads * head_size});
}

Tensor reference_rope(const Tensor& qkv, const kernels::QkvShape& shape,
                      const RopeOptions& options) {
  const Context& context = qkv.context();
  note_reference(kRope, context);
  const Autocast off{context, Precision::fp32};
  const int64_t size = shape.head_size;
  const int64_t half = size / 2;
  std::vector<float> quarter_turn(size * size);
  for (int64_t i = 0; i < half; ++i) {
    quarter_turn[(i + half) * size + i] = -1;
    quarter_turn[i * size + i + half] = 1;
  }
  const Shape sequence{shape.length, shape.all_heads(), size};
  std::vector<float> cosines(count_elements(sequence), 1);
  std::vector<float> sines(cosines.size());
  for (int64_t t = 0; t < shape.length; ++t) {
    for (int64_t i = 0; i < size; ++i) {
      const double angle =
          static_cast<double>(options.first_position + t) /
          std::pow(options.base, static_cast<double>(i % half) / static_cast<double>(half));
      for (int64_t head = 0; head < shape.heads + shape.kv_heads; ++head) {
        const int64_t at = t * shape.packed_width() + head * size + i;
        cosines[at] = static_cast<float>(std::cos(angle));
        sines[at] = static_cast<float>(std::sin(angle));
      }
    }
  }
  const Tensor x =
      reshape(cast(qkv, DType::fp32), {shape.batch, shape.length, shape.all_heads(), size});
  const Tensor turned = matmul(x, constant(context, {size, size}, quarter_turn, DType::fp32));
  return reshape(add(mul(x, constant(context, sequence, cosines, DType::fp32)),
                     mul(turned, constant(context, sequence, sines, DType::fp32))),
                 qkv.shape());
}

}  // namespace hs
