// The product that gives Q, K and V never leaves this op, so its queries and keys are transformed
// in place. The tape has it as the plain product, and attention's backward inverts the transform.
#include "src/ops/attention.h"
#include "src/ops/linear.h"
#include "src/ops/qkv.h"

namespace hs {
namespace {

struct Projection {
  Tensor qkv;
  Tensor raw;
};

Projection project(const Tensor& x, const LinearOp& layer, const QkPass& pass) {
  if (pass.is_identity()) return {layer(x), {}};
  const Context& context = x.context();
  const Tensor raw = pass.allocate_raw(x, will_record({x}) || will_record(layer.parameters()));
  kernels::QkvLinear args{layer.forward_shape(x), pass.shape(), pass.args(), out(raw)};
  const auto choice = choose_matmul_kernel(context, args);
  if (!choice.kernel || !layer.why_no_epilogue().empty()) {
    const Tensor qkv = layer(x);
    pass.forward(qkv, qkv, raw, choice.kernel ? layer.why_no_epilogue() : choice.reason);
    return {qkv, raw};
  }
  pass.note(context, choice.kernel->name);
  const auto epilogue = [&](const Product& product, const Tensor& qkv) {
    args.product = product.into(out(qkv));
    launch(context, choice.kernel->launcher, args);
  };
  return {layer(x, epilogue), raw};
}

}  // namespace

Tensor self_attention(const Tensor& x, const Weight& qkv, const QkTransform& transform,
                      const AttentionOptions& options, const AttentionMask& mask) {
  const DType dtype = check_linear(x, qkv);
  const Shape shape = with_width(x, qkv.values.dim(0));
  const kernels::QkvShape s = qkv_shape(kAttention, shape, options.heads, options.kv_heads);
  const QkPass pass{x.context(), s, transform};
  if (x.context().kernels().attention == KernelChoice::reference) {
    return attention(pass(linear(x, qkv), dtype), options, mask);
  }
  const Tensor input = autocast_to(x, dtype);
  const auto [packed, raw] = project(input, {input, qkv, linear_recipe(input, qkv.values)}, pass);
  return attend(packed_problem(s, dtype), {packed}, options, mask, AppliedTransform{pass, raw});
}

}  // namespace hs
