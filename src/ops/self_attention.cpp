// The product that gives Q, K and V never leaves this op, so its queries and keys are transformed
// in place. The tape has it as the plain product, and attention's backward inverts the transform.
#include "kernels/fused_matmul.h"
#include "src/ops/attention.h"
#include "src/ops/fp8_choice.h"
#include "src/ops/fp8_linear.h"
#include "src/ops/qkv.h"

namespace hs {
namespace {

/// The projection with the transform in its epilogue, or no tensor if no kernel has that.
Tensor project_with_epilogue(const Tensor& x, const Weight& weight, const QkPass& pass) {
  if (pass.is_identity() || pass.normalizes() || !weight.adapters.empty()) return {};
  const Product product = linear_product(x, weight.values, weight.bias);
  kernels::RotatedLinear fused{product.into({}), pass.shape(), pass.args().rope};
  if (!can_fuse(x.context(), fused)) return {};

  ContextState& state = state_of(x.context());
  state.log.note(kRope.name, "inside the matmul");
  if (linear_takes_fp8(product.a, product.b)) {
    return fp8_linear(product, [&](const Fp8Product& rounded, const Tensor& qkv) {
      fused.product.c = out(qkv);
      state.executor.launch_on_gpu(rounded.inside(fused));
    });
  }
  const Tensor qkv = product.room_for_result();
  fused.product.c = out(qkv);
  state.executor.launch_on_gpu(fused);
  return product.recorded(kLinear, qkv);
}

struct Projection {
  Tensor qkv;
  Tensor raw;
};

Projection project(const Tensor& x, const Weight& weight, const QkPass& pass) {
  if (const Tensor qkv = project_with_epilogue(x, weight, pass)) return {qkv, {}};
  const Tensor qkv = linear(x, weight);
  const Tensor raw = pass.allocate_raw(qkv);
  pass.forward(qkv, qkv, raw);
  return {qkv, raw};
}

}  // namespace

Tensor self_attention(const Tensor& x, const Weight& qkv, const QkTransform& transform,
                      const AttentionOptions& options, const AttentionMask& mask) {
  const DType dtype = check_linear(x, qkv.values, qkv.bias);
  Shape shape = x.shape();
  shape.back() = qkv.values.dim(0);
  const kernels::QkvShape s = qkv_shape(kAttention, shape, options.heads, options.kv_heads);
  const QkPass pass{x.context(), s, transform};
  if (x.context().kernels().attention == KernelChoice::reference) {
    return attention(pass(linear(x, qkv), dtype), options, mask);
  }
  const auto [packed, raw] = project(x, qkv, pass);
  return attend(packed_problem(s, dtype), {packed}, options, mask, AppliedTransform{pass, raw});
}

}  // namespace hs
