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

Tensor reference_attention(const Tensor& qkv, const AttentionOptions& options) {
  note_reference(kAttention, qkv.context());
  std::optional<Autocast> off;
  if (autocast_half(qkv.context())) off.emplace(qkv.context(), Precision::fp32);
  const int64_t batch = qkv.dim(0);
  const int64_t length = qkv.dim(1);
  const int64_t heads = options.heads;
  const int64_t head_size = qkv.dim(2) / (3 * heads);

  const Tensor by_part =
      transpose(reshape(cast(qkv, DType::fp32), {batch * length, 3, heads * head_size}), 0, 1);
  const Tensor by_head = transpose(reshape(by_part, {3 * batch, length, heads, head_size}), 1, 2);
  const auto part = [&](int64_t i) { return slice(by_head, i * batch, (i + 1) * batch); };

  const Tensor q = scale(part(0), 1 / std::sqrt(static_cast<float>(head_size)));
  Tensor scores = matmul(q, part(1), {.transpose_b = true});
  if (options.causal) scores = add(scores, causal_mask(qkv.context(), length));
  const Tensor weights = dropout(softmax(scores), options.dropout);
  return reshape(transpose(matmul(weights, part(2)), 1, 2), {batch, length, heads * head_size});
}

}  // namespace hs
