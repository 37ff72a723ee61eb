#include <cmath>

#include "kernels/attention_mma.h"
#include "kernels/fused_matmul.h"
#include "src/ops/attention_choice.h"
#include "src/ops/attention_mask.h"
#include "src/ops/fp8_choice.h"
#include "src/ops/fp8_linear.h"
#include "src/ops/qkv.h"
#include "src/ops/reference.h"
#include "src/ops/rope.h"
#include "src/ops/strided.h"

namespace hs {
namespace {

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

template <class Pass>
void launch_pass(const Context& context, AttentionKernel kernel, const Pass& pass) {
  Executor& executor = state_of(context).executor;
  switch (kernel) {
    case AttentionKernel::plain: executor.launch(pass); break;
    case AttentionKernel::cudnn: executor.launch_on_gpu(kernels::ViaCudnn<Pass>{pass}); break;
    case AttentionKernel::mma: executor.launch_on_gpu(kernels::OnMma<Pass>{pass}); break;
    case AttentionKernel::hopper: executor.launch_on_gpu(kernels::OnHopper<Pass>{pass}); break;
  }
}

Shape shape_of(const kernels::BiasShape& s) { return {s.batch, s.heads, s.queries, s.keys}; }

/// Gives `mask` the form that `kernel` reads, in ops that pass the bias its gradient.
void adapt_mask(AttentionKernel kernel, AttentionProblem& p, AttentionMask& mask) {
  if (kernel != AttentionKernel::cudnn) {
    mask.bias = autocast_to(mask.bias, DType::fp32);
    return;
  }
  p = with_dense_bias(p);
  if (mask.documents) {
    mask.bias = where(same_document(mask), mask.bias ? Operand{mask.bias} : 0, -INFINITY);
    mask.documents = mask.key_documents = {};
  }
  if (mask.bias) mask.bias = autocast_to(broadcast_to(mask.bias, shape_of(p.bias)), p.dtype);
}

struct SavedAttention {
  AttentionProblem problem;
  AttentionKernel kernel;
  DropoutDraw draw;
  Sources x;
  AttentionMask mask;
  Tensor y;
  DeviceArray<float> log_sum_exp;
  /// What the packed source has been through, which its gradient must go back through.
  std::optional<Rotation> rotation;
};

Tensor room_for_bias_gradient(const SavedAttention& saved) {
  const AttentionProblem& p = saved.problem;
  if (!p.has_bias_gradient) return {};
  return saved.kernel == AttentionKernel::cudnn
             ? Tensor::zeros(saved.y.context(), shape_of(p.bias), p.dtype)
             : Tensor::zeros(saved.y.context(), {p.batch, p.heads, p.queries, p.keys});
}

void attention_backward(const SavedAttention& saved, const Backward& node) {
  const AttentionProblem& p = saved.problem;
  const Context& context = saved.y.context();
  const Tensor dy = aligned(node.gradient());
  Sources dx;
  for (const Tensor& x : saved.x) dx.push_back(uninitialized(context, x.shape(), p.dtype));
  const Tensor dbias = room_for_bias_gradient(saved);

  kernels::AttentionBackward pass{p,
                                  saved.draw.key(),
                                  locate(saved.x, p, in),
                                  in(saved.mask),
                                  in(saved.y),
                                  saved.log_sum_exp.data(),
                                  in(dy),
                                  locate(dx, p, out),
                                  address_of(dbias)};
  const bool rotates_inside = saved.kernel == AttentionKernel::hopper;
  if (saved.rotation && rotates_inside) pass.rope = saved.rotation->angles();
  launch_pass(context, saved.kernel, pass);
  if (saved.rotation && !rotates_inside) saved.rotation->launch(-1, dx[0], out(dx[0]));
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

std::vector<Tensor> with_bias(Sources x, const AttentionMask& mask) {
  x.push_back(mask.bias);
  return x;
}

Tensor attend_fused(AttentionProblem p, Sources x, AttentionMask mask,
                    const std::optional<Rotation>& rotation) {
  const Context context = x[0].context();
  const DropoutDraw draw{kAttention, context, p.dropout};
  p.dropout = draw.rate();
  const AttentionKernel kernel =
      choose_attention_kernel(context, p, will_record(with_bias(x, mask)));
  adapt_mask(kernel, p, mask);
  const std::vector<Tensor> inputs = with_bias(x, mask);
  for (Tensor& source : x) source = aligned(source);
  if (mask.bias) mask.bias = aligned(mask.bias);

  const SavedAttention saved{p,
                             kernel,
                             draw,
                             x,
                             mask,
                             uninitialized(context, {p.batch, p.queries, p.width()}, p.dtype),
                             {context, p.batch * p.heads * p.queries},
                             rotation};
  launch_pass(context, kernel,
              kernels::AttentionForward{p, draw.key(), locate(x, p, in), in(mask), out(saved.y),
                                        saved.log_sum_exp.data()});
  return record(kAttention.name, inputs, saved.y,
                [saved](const Backward& node) { attention_backward(saved, node); });
}

/// `p` has its sizes, strides and type.
Tensor attend(AttentionProblem p, Sources x, const AttentionOptions& options,
              const AttentionMask& given_mask, const std::optional<Rotation>& rotation = {}) {
  const Context context = x[0].context();
  require(std::max(p.queries, p.keys) < 1 << 30, kAttention.name,
          "takes sequences of fewer than 2^30 tokens");
  p.scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(p.head_size)));
  require(p.scale > 0 && std::isfinite(p.scale), kAttention.name, "scale is ", p.scale,
          ", but must be positive");
  p.causal = options.causal;
  p.dropout = options.dropout;
  p.deterministic = state_of(context).settings.deterministic;
  const AttentionMask mask = checked_mask(given_mask, context, p);
  for (Tensor& source : x) source = autocast_to(source, p.dtype);

  if (p.batch * p.queries * p.keys == 0) return attend_to_nothing(p, with_bias(x, mask));
  if (context.kernels().attention == KernelChoice::fused) return attend_fused(p, x, mask, rotation);
  if (x.size() == 1) x = split(x[0], {p.width(), p.kv_width(), p.kv_width()}, -1);
  return cast(reference_attention(p, x[0], x[1], x[2], mask), p.dtype);
}

AttentionProblem packed_problem(const kernels::QkvShape& s, DType dtype) {
  return {s.batch,     s.length,         s.length,         s.heads, s.kv_heads,
          s.head_size, s.packed_width(), s.packed_width(), dtype};
}

Tensor rotated_linear(const Product& product, kernels::RotatedLinear fused) {
  Executor& executor = state_of(product.a.context()).executor;
  if (linear_takes_fp8(product.a, product.b)) {
    return fp8_linear(product, [&](const Fp8Product& rounded, const Tensor& qkv) {
      fused.product.c = out(qkv);
      executor.launch_on_gpu(rounded.inside(fused));
    });
  }
  const Tensor qkv = product.room_for_result();
  fused.product.c = out(qkv);
  executor.launch_on_gpu(fused);
  return product.recorded(kLinear, qkv);
}

}  // namespace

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

Tensor ops::masked_attention(const Tensor& qkv, const AttentionOptions& options,
                             const AttentionMask& mask) {
  const DType dtype = result_type(kAttention, {qkv});
  const kernels::QkvShape s = qkv_shape(kAttention, qkv.shape(), options.heads, options.kv_heads);
  return attend(packed_problem(s, dtype), {qkv}, options, mask);
}

Tensor ops::rotary_self_attention(const Tensor& x, const Tensor& qkv_weight, const Tensor& qkv_bias,
                                  const Tensor& positions, const RopeOptions& rope_options,
                                  const AttentionOptions& options, const AttentionMask& mask) {
  const Product product = linear_product(x, qkv_weight, qkv_bias);
  const Context& context = x.context();
  const kernels::QkvShape s =
      qkv_shape(kAttention, product.result_shape(), options.heads, options.kv_heads);
  const int64_t rope_kv_heads =
      rope_options.kv_heads > 0 ? rope_options.kv_heads : rope_options.heads;
  require(rope_options.heads == s.heads && rope_kv_heads == s.kv_heads, "rotary_self_attention",
          "rope_options and options must have the same heads and kv_heads");
  const Rotation rotation{context, s, positions, rope_options};
  const kernels::RotatedLinear fused{product.into({}), s, rotation.angles()};
  if (context.kernels().attention == KernelChoice::reference || !can_fuse(context, fused)) {
    const Tensor qkv = linear(product.a, product.b, product.bias);
    return masked_attention(rotate_packed(qkv, positions, rope_options), options, mask);
  }

  state_of(context).log.note(kRope.name, "inside the matmul");
  const Tensor qkv = rotated_linear(product, fused);
  return attend(packed_problem(s, qkv.dtype()), {qkv}, options, mask, rotation);
}

Tensor attention(const Tensor& qkv, const AttentionOptions& options) {
  return masked_attention(qkv, options, {});
}

}  // namespace hs
