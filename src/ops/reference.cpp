#include "src/ops/reference.h"

#include <algorithm>
#include <cmath>

#include "halfstep/autocast.h"
#include "src/ops/attention.h"
#include "src/ops/op.h"
#include "src/ops/rope_table.h"

namespace hs {
namespace {

void note_reference(const Op& op, const Context& context) {
  state_of(context).log.note(op.name, "composed of plain ops", state_of(context).why_reference);
}

/// [batch, heads, length, head size] in fp32, with each head of `x` repeated for its group.
Tensor by_head(const Tensor& x, const kernels::AttentionProblem& p) {
  const int64_t length = x.dim(1);
  const int64_t heads = x.dim(2) / p.head_size;
  Tensor own =
      transpose(reshape(cast(x, DType::fp32), {p.batch, length, heads, p.head_size}), 1, 2);
  if (heads == p.heads) return own;
  return reshape(repeat(own, 2, p.heads / heads), {p.batch, p.heads, length, p.head_size});
}

/// Each broadcasts to the scores, and is 0 where it hides a key from a query.
std::vector<Tensor> conditions_of(const Context& context, const kernels::AttentionProblem& p,
                                  const AttentionMask& mask) {
  std::vector<Tensor> conditions;
  if (mask.documents) conditions.push_back(same_document(mask));
  if (!p.causal && !p.has_lengths && p.window == 0) return conditions;

  const Tensor queries = reshape(arange(context, p.queries), {-1, 1});
  const Tensor keys = arange(context, p.keys);
  const Tensor level =
      add_scalar(cast(queries, DType::fp32), static_cast<float>(p.keys - p.queries));
  if (p.causal) conditions.push_back(le(keys, level));
  if (p.window > 0) conditions.push_back(lt(abs(sub(cast(keys, DType::fp32), level)), p.window));
  if (p.has_lengths) {
    conditions.push_back(lt(queries, reshape(mask.query_lengths, {-1, 1, 1, 1})));
    conditions.push_back(lt(keys, reshape(mask.key_lengths, {-1, 1, 1, 1})));
  }
  return conditions;
}

/// A row with no finite score gives zeros, where a plain softmax would give NaN.
Tensor softmax_or_zeros(const Tensor& scores) {
  Shape one_each = scores.shape();
  one_each.back() = 1;
  const Tensor seen = reshape(sum(ne(scores, -INFINITY), -1), one_each);
  return where(seen, softmax(where(seen, scores, 0)), 0);
}

/// LongRoPE's: 1 for each token of a sequence that reaches the position `original_length`.
Tensor is_in_long_sequence(const Tensor& positions, int64_t original_length) {
  const int64_t length = positions.dim(1);
  const Tensor missing = relu(add_scalar(neg(positions), static_cast<float>(original_length)));
  const Tensor ahead = add(missing, cast(arange(positions.context(), length), DType::fp32));
  return ge(gather(positions, 1, cast(minimum(ahead, length - 1), DType::int32)), original_length);
}

/// `heads` is [batch, length, heads, head size], and `positions` is fp32 [batch or 1, length].
Tensor rotated(const Tensor& heads, const Tensor& positions, const Tensor& last_positions,
               const RopeOptions& options) {
  note_reference(kRope, heads.context());
  const RopeScaling& scaling = options.scaling;
  const int64_t pairs = rope_pairs(options, heads.dim(-1));
  const std::vector<float> table = rope_table(options, heads.dim(-1));
  const Shape per_token{-1, heads.dim(1), 1, 1};
  Tensor frequencies = constant(heads.context(), {std::ssize(table)}, table, DType::fp32);
  if (scaling.kind == RopeScaling::Kind::longrope) {
    const Tensor is_long =
        last_positions
            ? broadcast_to(ge(reshape(last_positions, {-1, 1}), scaling.original_length),
                           {heads.dim(0), heads.dim(1)})
            : is_in_long_sequence(reshape(positions, {-1, heads.dim(1)}), scaling.original_length);
    frequencies = where(reshape(is_long, per_token), slice(frequencies, pairs, 2 * pairs),
                        slice(frequencies, 0, pairs));
  }
  const Tensor angles = mul(reshape(positions, per_token), frequencies);
  const Tensor cosines = scale(cos(angles), scaling.attention_factor);
  const Tensor sines = scale(sin(angles), scaling.attention_factor);
  const std::vector<Tensor> x = split(heads, {pairs, pairs, heads.dim(-1) - (2 * pairs)}, -1);
  return concat(
      {sub(mul(x[0], cosines), mul(x[1], sines)), add(mul(x[1], cosines), mul(x[0], sines)), x[2]},
      -1);
}

}  // namespace

Tensor reference_gain(const Tensor& weight, bool zero_centered) {
  if (!weight || !zero_centered) return weight;
  const Autocast off{weight.context(), Precision::fp32};
  return add_scalar(cast(weight, DType::fp32), 1);
}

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

Tensor reference_attention(const kernels::AttentionProblem& problem, const Tensor& q,
                           const Tensor& k, const Tensor& v, const AttentionMask& mask) {
  const Context& context = q.context();
  note_reference(kAttention, context);
  std::optional<Autocast> off;
  if (autocast_half(context)) off.emplace(context, Precision::fp32);

  Tensor scores =
      matmul(scale(by_head(q, problem), problem.scale), by_head(k, problem), {.transpose_b = true});
  if (mask.bias) scores = add(scores, mask.bias);
  for (const Tensor& visible : conditions_of(context, problem, mask))
    scores = where(visible, scores, -INFINITY);
  const Tensor weights = problem.is_masked() ? softmax_or_zeros(scores) : softmax(scores);
  const Tensor mixed = matmul(dropout(weights, problem.dropout), by_head(v, problem));
  return reshape(transpose(mixed, 1, 2), q.shape());
}

Tensor reference_qk_transform(const Tensor& x, const kernels::QkvShape& shape,
                              const QkTransform& transform, int64_t first_position,
                              const Tensor& offsets) {
  const Context& context = x.context();
  const Autocast off{context, Precision::fp32};
  const std::vector<Tensor> parts =
      split(reshape(cast(x, DType::fp32),
                    {shape.batch, shape.length, shape.all_heads(), shape.head_size}),
            {shape.heads, shape.kv_heads, shape.kv_heads}, 2);
  const auto normalized = [&](const Tensor& heads, const Tensor& weight) {
    return weight ? reference_norm(kRmsNorm, false, heads,
                                   reference_gain(weight, transform.zero_centered), {},
                                   transform.norm_eps)
                  : heads;
  };
  Tensor qk =
      concat({normalized(parts[0], transform.q_norm), normalized(parts[1], transform.k_norm)}, 2);
  if (transform.rope) {
    const Tensor given = transform.positions ? transform.positions : arange(context, shape.length);
    Tensor positions = add_scalar(cast(given, DType::fp32), static_cast<float>(first_position));
    if (offsets) positions = add(positions, cast(reshape(offsets, {-1, 1}), DType::fp32));
    qk = rotated(qk, positions, transform.last_positions, *transform.rope);
  }
  return reshape(concat({qk, parts[2]}, 2), x.shape());
}

}  // namespace hs
