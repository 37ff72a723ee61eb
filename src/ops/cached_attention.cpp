#include "kernels/cached_attention.h"

#include "src/autograd/tape.h"
#include "src/ops/qkv.h"

namespace hs {

Tensor cached_attention(const Tensor& qkv, const Tensor& cache,
                        const CachedAttentionOptions& options) {
  const Op& op = kCachedAttention;
  const DType dtype = result_type(op, {qkv});
  const kernels::QkvShape s = qkv_shape(op, qkv, options.heads, options.kv_heads);
  const Context& context = qkv.context();
  require(!will_record({qkv}), op.name, "has no backward; call it under Inference or NoGrad");
  require(cache && cache.dtype() != DType::int32 && cache.context() == context, op.name,
          "the cache must be a floating-point tensor of the same context");
  require(cache.rank() == 3 && cache.dim(0) == s.batch && cache.dim(2) == 2 * s.kv_width(), op.name,
          "the cache has shape ", cache.shape(), ", but must be [", s.batch, ", capacity, ",
          2 * s.kv_width(), "]");
  require(options.past >= 0 && options.past <= cache.dim(1) - s.length, op.name, "cannot put ",
          s.length, " tokens after ", options.past, " in a cache for ", cache.dim(1));

  state_of(context).log.note(op.name, "fused");
  Tensor y = uninitialized(context, {s.batch, s.length, s.width()}, dtype);
  note_overwrite(cache);
  if (y.size() > 0) {
    launch(context,
           kernels::CachedAttention{s, options.past, cache.dim(1), in(qkv), out(cache), out(y)});
  }
  return y;
}

}  // namespace hs
