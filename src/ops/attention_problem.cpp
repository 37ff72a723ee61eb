#include <cmath>

#include "src/autograd/tape.h"
#include "src/ops/attention.h"

namespace hs {
namespace {

void require_int32(const char* name, const Tensor& tensor, const Context& context,
                   const Shape& shape) {
  if (!tensor) return;
  require(tensor.dtype() == DType::int32 && tensor.context() == context, kAttention.name, name,
          " must be an int32 tensor of the same context");
  require(tensor.shape() == shape, kAttention.name, name, " has shape ", tensor.shape(),
          ", but must be ", shape);
}

void check_lengths(AttentionMask& mask, const Context& context,
                   const kernels::AttentionProblem& p) {
  require_int32("query_lengths", mask.query_lengths, context, {p.batch});
  require_int32("key_lengths", mask.key_lengths, context, {p.batch});
  const Tensor both = uninitialized(context, {2, p.batch}, DType::int32);
  launch(context, kernels::CheckLengths{
                      data<int32_t>(mask.query_lengths), data<int32_t>(mask.key_lengths), p.batch,
                      static_cast<int32_t>(p.queries), static_cast<int32_t>(p.keys),
                      data<int32_t>(both), state_of(context).errors.word(DeviceCheck::length)});
  mask.query_lengths = view_of(both, {p.batch});
  mask.key_lengths = view_of(both, {p.batch}, p.batch);
}

void check_documents(AttentionMask& mask, const Context& context,
                     const kernels::AttentionProblem& p) {
  require(static_cast<bool>(mask.documents), kAttention.name, "key_documents needs documents too");
  require(mask.key_documents || p.queries == p.keys, kAttention.name, "with ", p.queries,
          " queries and ", p.keys, " keys, documents needs key_documents too");
  if (!mask.key_documents) mask.key_documents = mask.documents;
  require_int32("documents", mask.documents, context, {p.batch, p.queries});
  require_int32("key_documents", mask.key_documents, context, {p.batch, p.keys});
}

Tensor checked_bias(const Tensor& bias, const Context& context,
                    const kernels::AttentionProblem& p) {
  require(bias.dtype() != DType::int32 && bias.context() == context, kAttention.name,
          "bias must be a floating-point tensor of the same context");
  const Shape scores{p.batch, p.heads, p.queries, p.keys};
  require(broadcast_shapes(bias.shape(), scores) == scores, kAttention.name, "bias has shape ",
          bias.shape(), ", which does not broadcast to [batch, heads, queries, keys] = ", scores);
  Shape shape = bias.shape();
  shape.insert(shape.begin(), scores.size() - shape.size(), 1);
  return reshape(bias, shape);
}

}  // namespace

kernels::AttentionProblem packed_problem(const kernels::QkvShape& s, DType dtype) {
  return {s.batch,     s.length,         s.length,         s.heads, s.kv_heads,
          s.head_size, s.packed_width(), s.packed_width(), dtype};
}

AttentionMask describe_attention(const Context& context, const AttentionOptions& options,
                                 const AttentionMask& mask, kernels::AttentionProblem& problem) {
  require(std::max(problem.queries, problem.keys) < 1 << 30, kAttention.name,
          "takes sequences of fewer than 2^30 tokens");
  problem.scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(problem.head_size)));
  require(problem.scale > 0 && std::isfinite(problem.scale), kAttention.name, "scale is ",
          problem.scale, ", but must be positive");
  require(options.window >= 0, kAttention.name, "window is ", options.window,
          ", but must not be negative");
  problem.causal = options.causal;
  const bool hides_keys = options.window < std::max(problem.queries, problem.keys);
  problem.window = hides_keys ? static_cast<int32_t>(options.window) : 0;
  problem.dropout = options.dropout;
  problem.deterministic = state_of(context).settings.deterministic;

  AttentionMask checked = mask;
  problem.has_lengths = mask.query_lengths || mask.key_lengths;
  if (problem.has_lengths) check_lengths(checked, context, problem);
  problem.has_documents = mask.documents || mask.key_documents;
  if (problem.has_documents) check_documents(checked, context, problem);
  if (mask.bias) {
    checked.bias = checked_bias(mask.bias, context, problem);
    const Shape& sizes = checked.bias.shape();
    problem.bias = {sizes[0], sizes[1], sizes[2], sizes[3]};
    problem.has_bias_gradient = will_record({mask.bias});
  }
  return checked;
}

Tensor same_document(const AttentionMask& mask) {
  const int64_t batch = mask.documents.dim(0);
  return eq(reshape(mask.documents, {batch, 1, mask.documents.dim(1), 1}),
            reshape(mask.key_documents, {batch, 1, 1, mask.key_documents.dim(1)}));
}

}  // namespace hs
