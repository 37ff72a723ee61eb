#include "src/ops/cached_attention.h"

#include "kernels/cached_attention.h"
#include "src/autograd/tape.h"
#include "src/ops/attention.h"
#include "src/ops/qkv.h"
#include "src/tensor/kernel_choice.h"

namespace hs {
namespace {

void require_page_table(const AttentionCache& cache, const Tensor& x) {
  const Op& op = kCachedAttention;
  require_indices(op, "the cache's pages", cache.pages, x);
  require(cache.pages.rank() == 2 && cache.pages.dim(0) == x.dim(0), op.name,
          "the cache's pages have shape ", cache.pages.shape(), ", but must be [", x.dim(0),
          ", pages of a row]");
  const int64_t page_size = cache.keys_and_values.dim(1);
  require(page_size > 0 && page_size % kernels::kKeysOfATile == 0, op.name, "a page holds ",
          page_size, " tokens, but must hold a multiple of ", kernels::kKeysOfATile);
}

/// Checks the cache for the rows of `x`, to each of which `added` tokens are to be appended.
kernels::CachePages pages_of(const AttentionCache& cache, const Tensor& x, int64_t added,
                             int64_t width) {
  const Op& op = kCachedAttention;
  const Tensor& stored = cache.keys_and_values;
  require(stored && stored.dtype() != DType::int32 && stored.context() == x.context(), op.name,
          "the cache must be a floating-point tensor of the same context");
  require(stored.rank() == 3 && stored.dim(2) == width &&
              (cache.pages ? stored.dim(0) > 0 : stored.dim(0) == x.dim(0)),
          op.name, "the cache has shape ", stored.shape(), ", but must be [",
          cache.pages ? "pages, page size" : concatenate(x.dim(0), ", capacity"), ", ", width, "]");
  if (cache.pages) require_page_table(cache, x);
  const int64_t table_width = cache.pages ? cache.pages.dim(1) : 1;
  const int64_t capacity = table_width * stored.dim(1);
  require(capacity < 1 << 30 && cache.past >= 0 && cache.past <= capacity - added, op.name,
          "cannot put ", added, " tokens after ", cache.past, " in a cache for ", capacity);
  if (cache.positions) {
    require_indices(op, "the cache's positions", cache.positions, x);
    require(cache.positions.size() == x.dim(0) && cache.past == 0, op.name,
            "the cache's positions must be one for each of its ", x.dim(0),
            " rows, and come in place of past");
  }
  if (added > 0) note_overwrite(stored);
  const DeviceErrors& errors = state_of(x.context()).errors;
  return {.data = out(stored),
          .pages = static_cast<int32_t>(stored.dim(0)),
          .page_size = static_cast<int32_t>(stored.dim(1)),
          .token_stride = width,
          .table = data<int32_t>(cache.pages),
          .table_width = static_cast<int32_t>(table_width),
          .past = static_cast<int32_t>(cache.past),
          .lengths = data<int32_t>(cache.positions),
          .bad_length = errors.word(DeviceCheck::length),
          .bad_page = errors.word(DeviceCheck::page)};
}

/// One call's arguments, and the kernel that takes them.
class CachedCall {
 public:
  /// Each token of `x` starts with its queries.
  CachedCall(const Tensor& x, const kernels::QkvShape& s, const AttentionCache& cache,
             const AttentionOptions& options, const Tensor& bias)
      : context_(x.context()),
        y_(uninitialized(context_, {s.batch, s.length, s.width()},
                         result_type(kCachedAttention, {x}))) {
    kernels::AttentionProblem& p = args.problem;
    args.cache = pages_of(cache, x, options.causal ? s.length : 0, 2 * s.kv_width());
    p = packed_problem(s, y_.dtype());
    p.keys = args.cache.capacity();
    p.query_stride = x.dim(2);
    p.key_stride = args.cache.token_stride;
    bias_ = autocast_to(describe_attention(context_, options, {.bias = bias}, p).bias, DType::fp32);
    args.q = in(x);
    args.bias = data<float>(bias_);
    args.y = out(y_);
    if (context_.kernels().attention == KernelChoice::fused)
      choice_ = choose_kernel(context_, args);
    state_of(context_).log.note(kCachedAttention.name,
                                choice_.kernel ? choice_.kernel->name : "fused", choice_.reason);
  }

  bool can_append() const { return choice_.kernel && args.problem.queries == 1; }

  Tensor operator()() const {
    if (y_.size() == 0) return y_;
    choice_.kernel ? launch(context_, choice_.kernel->launcher, args) : launch(context_, args);
    return y_;
  }

  kernels::CachedAttention args{};

 private:
  Context context_;
  Tensor y_;
  Tensor bias_;
  kernels::Choice<kernels::Kernel<kernels::CachedAttention>> choice_;
};

void require_no_backward(const std::vector<Tensor>& inputs) {
  require(!will_record(inputs), kCachedAttention.name,
          "has no backward; call it under Inference or NoGrad");
}

}  // namespace

void append_to_cache(const Tensor& keys_and_values, const AttentionCache& cache) {
  const Tensor& x = keys_and_values;
  require_no_backward({x});
  launch(x.context(), kernels::AppendToCache{pages_of(cache, x, x.dim(1), x.dim(2)), x.dim(0),
                                             x.dim(1), in(x), x.dim(2)});
}

Tensor attend_to_cache(const Tensor& q, const AttentionCache& cache, AttentionOptions options) {
  require_no_backward({q});
  const kernels::QkvShape s{q.dim(0), q.dim(1), options.heads,
                            options.kv_heads != 0 ? options.kv_heads : options.heads,
                            head_size_of(kCachedAttention, "q", q, options.heads)};
  options.causal = false;
  return CachedCall{q, s, cache, options, {}}();
}

Tensor cached_attention(const Tensor& qkv, const AttentionCache& cache,
                        const AttentionOptions& options, const QkTransform& transform,
                        const Tensor& bias) {
  result_type(kCachedAttention, {qkv});
  const kernels::QkvShape s =
      qkv_shape(kCachedAttention, qkv.shape(), options.heads, options.kv_heads);
  const Context& context = qkv.context();
  require_no_backward({qkv, transform.q_norm, transform.k_norm, bias});
  AttentionOptions causal = options;
  causal.causal = true;
  CachedCall call{qkv, s, cache, causal, bias};
  const QkPass pass = transform.positions
                          ? QkPass{context, s, transform}
                          : QkPass{context, s, transform, cache.past, cache.positions};
  if (call.can_append() && pass.is_plain()) {
    call.args.appends = true;
    call.args.transform = pass.args();
    return call();
  }
  const Tensor x = pass(qkv, qkv.dtype());
  call.args.q = in(x);
  launch(context, kernels::AppendToCache{call.args.cache, s.batch, s.length,
                                         advance(in(x), s.width()), s.packed_width()});
  return call();
}

}  // namespace hs
