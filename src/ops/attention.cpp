#include "src/ops/attention.h"

#include <cmath>

#include "src/autograd/tape.h"
#include "src/ops/qkv.h"
#include "src/ops/reference.h"
#include "src/ops/strided.h"
#include "src/tensor/kernel_choice.h"

namespace hs {
namespace {

using kernels::AttentionKernel;
using kernels::AttentionProblem;

/// Q, K and V: three tensors, or one that holds them side by side.
using Sources = std::vector<Tensor>;

/// `operand` is `in` or `out`.
template <class Operand>
kernels::Qkv<Operand> locate(const Sources& x, const AttentionProblem& p,
                             Operand (*operand)(const Tensor&)) {
  if (x.size() == 3) return {operand(x[0]), operand(x[1]), operand(x[2])};
  const Operand packed = operand(x[0]);
  return {packed, advance(packed, p.width()), advance(packed, p.width() + p.kv_width())};
}

kernels::MaskInputs mask_inputs(const AttentionMask& mask) {
  return {data<int32_t>(mask.query_lengths), data<int32_t>(mask.key_lengths),
          data<int32_t>(mask.documents), data<int32_t>(mask.key_documents), in(mask.bias).data};
}

/// Null for the general kernel of the back end.
const AttentionKernel* choose_attention(const Context& context, const AttentionProblem& p,
                                        bool with_backward) {
  const auto [kernel, reason] = choose_kernel(context, p, with_backward);
  const char* general = context.device().is_cuda() ? "tiled fp32 kernel" : "blocked, in fp32";
  state_of(context).log.note(kAttention.name, kernel ? kernel->name : general, reason);
  return kernel;
}

Shape shape_of(const kernels::BiasShape& s) { return {s.batch, s.heads, s.queries, s.keys}; }

/// Gives `mask` the form that `kernel` reads, in ops that pass the bias its gradient.
void adapt_mask(const AttentionKernel* kernel, AttentionProblem& p, AttentionMask& mask) {
  if (!kernel || !kernel->needs_dense_bias) {
    mask.bias = autocast_to(mask.bias, DType::fp32);
    return;
  }
  p = p.with_dense_bias();
  if (mask.bias) mask.bias = autocast_to(broadcast_to(mask.bias, shape_of(p.bias)), p.dtype);
}

struct SavedAttention {
  AttentionProblem problem;
  const AttentionKernel* kernel;
  DropoutDraw draw;
  Sources x;
  AttentionMask mask;
  Tensor y;
  DeviceArray<float> log_sum_exp;
  std::optional<AppliedTransform> applied;
};

Tensor allocate_bias_gradient(const SavedAttention& saved) {
  const AttentionProblem& p = saved.problem;
  if (!p.has_bias_gradient) return {};
  return saved.kernel && saved.kernel->needs_dense_bias
             ? Tensor::zeros(saved.y.context(), shape_of(p.bias), p.dtype)
             : Tensor::zeros(saved.y.context(), {p.batch, p.heads, p.queries, p.keys});
}

void attention_backward(const SavedAttention& saved, const Backward& node) {
  const AttentionProblem& p = saved.problem;
  const Context& context = saved.y.context();
  const Tensor dy = aligned(node.gradient());
  Sources dx;
  for (const Tensor& x : saved.x) dx.push_back(uninitialized(context, x.shape(), p.dtype));
  const Tensor dbias = allocate_bias_gradient(saved);

  kernels::AttentionBackward pass{p,
                                  saved.draw.key(),
                                  locate(saved.x, p, in),
                                  mask_inputs(saved.mask),
                                  in(saved.y),
                                  saved.log_sum_exp.data(),
                                  in(dy),
                                  locate(dx, p, out),
                                  address_of(dbias)};
  const AttentionKernel* kernel = saved.kernel;
  const auto attend = [&](const kernels::AppliedQkTransform& applied) {
    pass.applied = applied;
    kernel ? launch(context, kernel->backward, pass) : launch(context, pass);
  };
  const size_t norm_weights = dx.size() + 1;
  if (!saved.applied) {
    attend({});
  } else if (const auto& [transform, raw] = *saved.applied;
             transform.is_plain() && kernel && kernel->inverts_transform &&
             kernel->inverts_transform(p.head_size)) {
    transform.backward_inside(node, norm_weights, raw, attend);
  } else {
    attend({});
    // If only the bias needs a gradient, a norm has kept nothing.
    if (raw || !transform.normalizes())
      transform.backward(node, norm_weights, raw, dx[0], out(dx[0]));
  }
  for (size_t i = 0; i < dx.size(); ++i) node.accumulate(i, dx[i]);
  if (dbias) sum_over_repeats(node, dx.size(), shape_of(p.bias), dbias);
}

/// For a problem with no queries or no keys: zeros, with gradients of zero.
Tensor attend_to_nothing(const AttentionProblem& p, const std::vector<Tensor>& inputs) {
  const Context& context = inputs[0].context();
  return record(kAttention.name, inputs,
                Tensor::zeros(context, {p.batch, p.queries, p.width()}, p.dtype),
                [inputs](const Backward& node) {
                  for (size_t i = 0; i < inputs.size(); ++i) {
                    if (!node.needs(i)) continue;
                    node.accumulate(i, Tensor::zeros(inputs[i].context(), inputs[i].shape()));
                  }
                });
}

/// The inputs on the tape: the sources, the bias, and the weights of any norms.
std::vector<Tensor> attention_inputs(Sources x, const AttentionMask& mask,
                                     const std::optional<AppliedTransform>& applied) {
  x.push_back(mask.bias);
  if (applied) std::ranges::copy(applied->pass.weights(), std::back_inserter(x));
  return x;
}

Tensor attend_fused(AttentionProblem p, Sources x, AttentionMask mask,
                    const std::optional<AppliedTransform>& applied) {
  const Context context = x[0].context();
  const DropoutDraw draw{kAttention, context, p.dropout};
  p.dropout = draw.rate();
  const AttentionKernel* kernel =
      choose_attention(context, p, will_record(attention_inputs(x, mask, applied)));
  adapt_mask(kernel, p, mask);
  const std::vector<Tensor> inputs = attention_inputs(x, mask, applied);
  for (Tensor& source : x) source = aligned(source);
  if (mask.bias) mask.bias = aligned(mask.bias);

  const Tensor y = uninitialized(context, {p.batch, p.queries, p.width()}, p.dtype);
  const SavedAttention saved{
      p, kernel, draw, x, mask, y, {context, p.batch * p.heads * p.queries}, applied};
  const kernels::AttentionForward pass{
      p, draw.key(), locate(x, p, in), mask_inputs(mask), out(y), saved.log_sum_exp.data()};
  kernel ? launch(context, kernel->forward, pass) : launch(context, pass);
  return record(kAttention.name, inputs, y,
                [saved](const Backward& node) { attention_backward(saved, node); });
}

}  // namespace

Tensor attend(AttentionProblem p, Sources x, const AttentionOptions& options,
              const AttentionMask& given_mask, const std::optional<AppliedTransform>& applied) {
  const Context context = x[0].context();
  const AttentionMask mask = describe_attention(context, options, given_mask, p);
  for (Tensor& source : x) source = autocast_to(source, p.dtype);

  if (p.batch * p.queries * p.keys == 0) {
    return attend_to_nothing(p, attention_inputs(x, mask, applied));
  }
  if (context.kernels().attention == KernelChoice::fused) return attend_fused(p, x, mask, applied);
  if (x.size() == 1) x = split(x[0], {p.width(), p.kv_width(), p.kv_width()}, -1);
  return cast(reference_attention(p, x[0], x[1], x[2], mask), p.dtype);
}

Tensor ops::scaled_dot_product_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                         const AttentionOptions& options,
                                         const AttentionMask& mask) {
  const DType dtype = result_type(kAttention, {q, k, v});
  const int64_t head_size = head_size_of(kAttention, "q", q, options.heads);
  require(k.rank() == 3 && k.dim(0) == q.dim(0) && k.dim(2) > 0 && k.dim(2) % head_size == 0,
          kAttention.name, "k has shape ", k.shape(), ", but must be [", q.dim(0),
          ", keys, kv_heads * ", head_size, "]");
  require(v.shape() == k.shape(), kAttention.name, "v has shape ", v.shape(), ", but k has ",
          k.shape());
  const int64_t kv_heads = k.dim(2) / head_size;
  require(options.kv_heads == 0 || options.kv_heads == kv_heads, kAttention.name, "kv_heads is ",
          options.kv_heads, ", but k has ", kv_heads, " heads of ", head_size);
  require_groups(kAttention, options.heads, kv_heads);

  return attend(
      {q.dim(0), q.dim(1), k.dim(1), options.heads, kv_heads, head_size, q.dim(2), k.dim(2), dtype},
      {q, k, v}, options, mask);
}

Tensor attention(const Tensor& qkv, const AttentionOptions& options, const AttentionMask& mask) {
  const DType dtype = result_type(kAttention, {qkv});
  const kernels::QkvShape s = qkv_shape(kAttention, qkv.shape(), options.heads, options.kv_heads);
  return attend(packed_problem(s, dtype), {qkv}, options, mask);
}

}  // namespace hs
