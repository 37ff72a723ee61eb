#include "kernels/cached_attention.h"

#include "src/autograd/tape.h"
#include "src/ops/qkv.h"
#include "src/ops/rope.h"

namespace hs {

Tensor cached_attention(const Tensor& qkv, const Tensor& cache,
                        const CachedAttentionOptions& options) {
  const Op& op = kCachedAttention;
  const DType dtype = result_type(op, {qkv});
  const kernels::QkvShape s = qkv_shape(op, qkv.shape(), options.heads, options.kv_heads);
  const Context& context = qkv.context();
  require(!will_record({qkv}), op.name, "has no backward; call it under Inference or NoGrad");
  require(cache && cache.dtype() != DType::int32 && cache.context() == context, op.name,
          "the cache must be a floating-point tensor of the same context");
  require(cache.rank() == 3 && cache.dim(0) == s.batch && cache.dim(2) == 2 * s.kv_width(), op.name,
          "the cache has shape ", cache.shape(), ", but must be [", s.batch, ", capacity, ",
          2 * s.kv_width(), "]");
  require(options.past >= 0 && options.past <= cache.dim(1) - s.length, op.name, "cannot put ",
          s.length, " tokens after ", options.past, " in a cache for ", cache.dim(1));

  const Tensor position = options.position ? reshape(options.position, {-1}) : Tensor{};
  if (position) {
    require_indices(op, "position", position, qkv);
    require(position.size() == 1 && s.length == 1 && options.past == 0, op.name,
            "position must be one number, for one new token, and comes in place of past");
  }

  ContextState& state = state_of(context);
  const RopeOptions given = options.rope.value_or(RopeOptions{});
  const RopeOptions rotation{s.heads, s.kv_heads, given.base, options.past, given.scaling};
  const bool rotates_inside = options.rope && s.length == 1 && context.device().is_cuda() &&
                              context.kernels().attention == KernelChoice::fused;
  const Tensor x = options.rope && !rotates_inside ? rotate_packed(qkv, position, rotation) : qkv;
  const kernels::RopeFrequencies frequencies =
      rotates_inside ? Rotation{context, s, {}, rotation}.angles().frequencies
                     : kernels::RopeFrequencies{};

  state.log.note(op.name, "fused");
  Tensor y = uninitialized(context, {s.batch, s.length, s.width()}, dtype);
  note_overwrite(cache);
  if (y.size() > 0) {
    launch(context,
           kernels::CachedAttention{s, options.past, cache.dim(1), in(x), out(cache), out(y),
                                    data<int32_t>(position), state.errors.word(DeviceCheck::length),
                                    rotates_inside, frequencies});
  }
  return y;
}

}  // namespace hs
