#include "kernels/cached_attention.h"

#include "src/autograd/tape.h"
#include "src/ops/attention.h"
#include "src/ops/qkv.h"

namespace hs {
namespace {

void require_cache(const AttentionCache& cache, const Tensor& qkv, const kernels::QkvShape& s) {
  const Op& op = kCachedAttention;
  const Tensor& stored = cache.keys_and_values;
  require(stored && stored.dtype() != DType::int32 && stored.context() == qkv.context(), op.name,
          "the cache must be a floating-point tensor of the same context");
  require(stored.rank() == 3 && stored.dim(0) == s.batch && stored.dim(2) == 2 * s.kv_width(),
          op.name, "the cache has shape ", stored.shape(), ", but must be [", s.batch,
          ", capacity, ", 2 * s.kv_width(), "]");
  require(cache.past >= 0 && cache.past <= stored.dim(1) - s.length, op.name, "cannot put ",
          s.length, " tokens after ", cache.past, " in a cache for ", stored.dim(1));
  if (!cache.positions) return;
  require_indices(op, "the cache's positions", cache.positions, qkv);
  require(cache.positions.size() == s.batch && cache.past == 0, op.name,
          "the cache's positions must be one for each of its ", s.batch,
          " rows, and come in place of past");
}

}  // namespace

Tensor cached_attention(const Tensor& qkv, const AttentionCache& cache,
                        const AttentionOptions& options, const QkTransform& transform,
                        const Tensor& bias) {
  const Op& op = kCachedAttention;
  const DType dtype = result_type(op, {qkv});
  const kernels::QkvShape s = qkv_shape(op, qkv.shape(), options.heads, options.kv_heads);
  const Context& context = qkv.context();
  require(!will_record({qkv, transform.q_norm, transform.k_norm, bias}), op.name,
          "has no backward; call it under Inference or NoGrad");
  require_cache(cache, qkv, s);

  kernels::AttentionProblem p = packed_problem(s, dtype);
  p.keys = cache.keys_and_values.dim(1);
  p.key_stride = 2 * s.kv_width();
  require(options.window == 0 || options.window >= p.keys, op.name,
          "takes no window that is shorter than the cache");
  const Tensor wide_bias =
      autocast_to(describe_attention(context, options, {.bias = bias}, p).bias, DType::fp32);

  const QkPass pass = transform.positions
                          ? QkPass{context, s, transform}
                          : QkPass{context, s, transform, cache.past, cache.positions};
  const bool transforms_inside = s.length == 1 && pass.is_plain() && context.device().is_cuda() &&
                                 context.kernels().attention == KernelChoice::fused;
  const Tensor x = transforms_inside ? qkv : pass(qkv, qkv.dtype());

  ContextState& state = state_of(context);
  state.log.note(op.name, "fused");
  Tensor y = uninitialized(context, {s.batch, s.length, s.width()}, dtype);
  note_overwrite(cache.keys_and_values);
  if (y.size() == 0) return y;
  launch(context,
         kernels::CachedAttention{p, cache.past, data<int32_t>(cache.positions),
                                  state.errors.word(DeviceCheck::length), in(x),
                                  out(cache.keys_and_values), data<float>(wide_bias), out(y),
                                  transforms_inside ? pass.args() : kernels::QkTransform{}});
  return y;
}

}  // namespace hs
