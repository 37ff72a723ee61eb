#include "halfstep/t5.h"

#include <cmath>

#include "halfstep/autograd.h"
#include "models/adapters/sites.h"
#include "models/t5/buckets.h"
#include "src/base/require.h"

namespace hs {
namespace {

// T5 was trained in bf16, and its branches and residual stream pass fp16's largest value. So in
// fp16 they are held this much smaller. Only RMSNorms read the stream, and they undo any scale.
constexpr float kFp16StreamScale = 0x1p-6F;

/// A cache grows by this many tokens, so that attention meets few shapes.
constexpr int64_t kCacheStep = 64;

TransformerConfig checked(const TransformerConfig& c) {
  require(c.architecture == Architecture::t5, "T5", "the config's architecture must be t5");
  require(c.vocab_size > 0 && c.dim > 0 && c.layers > 0 && c.decoder_layers > 0 && c.heads > 0 &&
              c.head_width() > 0 && c.mlp_width() > 0,
          "T5",
          "vocab_size, dim, layers, decoder_layers, heads, head_dim and mlp_dim must be positive");
  require(c.kv_head_count() == c.heads, "T5", "kv_heads must equal heads");
  require(c.position_buckets >= 4 && c.max_distance > c.position_buckets / 2, "T5",
          "position_buckets must be at least 4, and max_distance over half of it");
  return c;
}

Tensor scaled(const Tensor& x, float factor) { return factor == 1 ? x : scale(x, factor); }

int64_t length_of(const Tensor& ids, const char* name) {
  require(ids && ids.rank() == 2 && ids.dim(1) > 0, "T5", "the ", name,
          " must be ids [batch, length], with a length of at least 1");
  return ids.dim(1);
}

/// `cache` [batch, tokens, width], with `row` [batch, 1, width] at the place that `newest` marks.
Tensor with_row(Tensor cache, const Tensor& row, const Tensor& newest) {
  const int64_t missing = newest.dim(0) - (cache ? cache.dim(1) : 0);
  if (missing > 0) {
    const Tensor room =
        Tensor::zeros(row.context(), {row.dim(0), missing, row.dim(2)}, row.dtype());
    cache = cache ? concat({cache, room}, 1) : room;
  }
  return where(newest, row, cache);
}

}  // namespace

T5::T5(Parameters& parameters, const TransformerConfig& config)
    : config_(checked(config)),
      stream_scale_(parameters.amp().dtype() == DType::fp16 ? kFp16StreamScale : 1),
      tokens_(parameters, "tokens", config.vocab_size, config.dim),
      encoder_(make_stack(parameters, false)),
      decoder_(make_stack(parameters, true)),
      head_(config.tie_embeddings
                ? Linear{tokens_.weight}
                : Linear{parameters, "head", config.dim, config.vocab_size, {.bias = false}}) {
  if (!config.tie_embeddings) parameters.mark_as_table("head.weight");
}

T5::Stack T5::make_stack(Parameters& parameters, bool is_decoder) const {
  const TransformerConfig& c = config_;
  const std::string stack = is_decoder ? "decoder" : "encoder";
  const int64_t inner = c.query_width();
  const LinearOptions plain{.bias = false};
  const auto norm = [&](const std::string& name) {
    const float eps = c.norm_eps * stream_scale_ * stream_scale_;
    return FusedRMSNorm{parameters, name, c.dim, {.eps = eps, .feeds_matmul = true}};
  };
  const auto cross = [&](const std::string& name) -> std::optional<CrossAttention> {
    if (!is_decoder) return std::nullopt;
    return CrossAttention{.norm = norm(name + ".norm"),
                          .q = {parameters, name + ".q", c.dim, inner, plain},
                          .k = {parameters, name + ".k", c.dim, inner, plain},
                          .v = {parameters, name + ".v", c.dim, inner, plain},
                          .proj = {parameters, name + ".proj", inner, c.dim, plain}};
  };

  const Embedding position_bias{parameters, stack + ".position_bias", c.position_buckets, c.heads};
  std::vector<int32_t> buckets;
  for (int64_t offset = -c.max_distance; offset <= c.max_distance; ++offset) {
    buckets.push_back(position_bucket(offset, is_decoder, c));
  }
  const MlpOptions mlp{c.activation, plain, plain, c.dropout, stream_scale_};
  std::vector<Block> blocks;
  for (int64_t i = 0; i < (is_decoder ? c.decoder_layers : c.layers); ++i) {
    const std::string name = stack + ".blocks." + std::to_string(i);
    blocks.push_back({.norm1 = norm(name + ".norm1"),
                      .qkv = {parameters, name + ".attn.qkv", c.dim, 3 * inner, plain},
                      .proj = {parameters, name + ".attn.proj", inner, c.dim, plain},
                      .cross = cross(name + ".cross"),
                      .norm2 = norm(name + ".norm2"),
                      .mlp = {parameters, name + ".mlp", c.dim, c.mlp_width(), mlp},
                      .stream_scale = stream_scale_});
    parameters.split_rows(name + ".attn.qkv.weight", {inner, inner, inner});
  }
  return {position_bias, Tensor::from_ints(context(), {std::ssize(buckets)}, buckets), blocks,
          norm(stack + ".norm")};
}

void T5::add_adapters(Parameters& parameters, const LoraOptions& options) {
  attach_adapters(parameters, config_, options, [&](const AdapterSite& site) -> Linear& {
    using enum LoraTarget;
    if (site.target == head) return head_;
    Block& block = site.block < config_.layers ? encoder_.blocks[site.block]
                                               : decoder_.blocks[site.block - config_.layers];
    if (!site.is_cross || !block.cross) return layer_in(block, site.target);
    switch (site.target) {
      case q: return block.cross->q;
      case k: return block.cross->k;
      case v: return block.cross->v;
      default: return block.cross->proj;
    }
  });
}

Tensor T5::Stack::bias(int64_t first, int64_t queries, int64_t keys) const {
  const Tensor places = cast(arange(buckets.context(), keys), DType::fp32);
  const Tensor offsets = sub(places, reshape(slice(places, first, first + queries), {-1, 1}));
  const auto reach = static_cast<float>(buckets.size() - 1) / 2;
  const Tensor indices = cast(add_scalar(hs::clamp(offsets, -reach, reach), reach), DType::int32);
  const Tensor rows = reshape(gather(buckets, 0, reshape(indices, {-1})), {queries, keys});
  return permute(position_bias(rows), {2, 0, 1});
}

Tensor T5::Block::attend(const Tensor& x, const Sight& sight, Cache* cache) const {
  const Tensor packed = qkv(x);
  if (!cache) return attention(packed, sight.options, sight.mask);
  const std::vector<Tensor> parts = split(packed, std::vector(3, packed.dim(-1) / 3), -1);
  cache->keys = with_row(cache->keys, parts[1], sight.newest);
  cache->values = with_row(cache->values, parts[2], sight.newest);
  return scaled_dot_product_attention(parts[0], cache->keys, cache->values, sight.options,
                                      sight.mask);
}

// The keys and the values come from a product each, since parting one product's would copy them.
Tensor T5::CrossAttention::attend(const Tensor& x, const Sight& sight, Cache* cache) const {
  Cache unkept;
  Cache& seen = cache ? *cache : unkept;
  if (!seen.source_keys) {
    seen.source_keys = k(sight.source);
    seen.source_values = v(sight.source);
  }
  AttentionOptions options = sight.options;
  options.causal = false;
  return scaled_dot_product_attention(q(x), seen.source_keys, seen.source_values, options,
                                      {.key_lengths = sight.source_lengths});
}

// Each branch meets its dropout and joins the residual stream inside the next norm's kernel.
std::vector<Tensor> T5::Block::operator()(const std::vector<Tensor>& stream, const Sight& sight,
                                          Cache* cache) const {
  const float rate = sight.options.dropout;
  Residual x = norm1(stream[0], stream[1], rate);
  Tensor branch = proj(scaled(attend(x.normalized, sight, cache), stream_scale));
  if (cross) {
    x = cross->norm(x.sum, branch, rate);
    branch = cross->proj(scaled(cross->attend(x.normalized, sight, cache), stream_scale));
  }
  x = norm2(x.sum, branch, rate);
  return {x.sum, mlp(x.normalized)};
}

Tensor T5::run(const Stack& stack, const Tensor& ids, const Sight& sight,
               std::vector<Cache>* caches) const {
  const float rate = config_.dropout;
  std::vector stream{dropout(scaled(tokens_(ids), stream_scale_), rate), Tensor{}};
  for (size_t i = 0; i < stack.blocks.size(); ++i) {
    const auto work = [block = stack.blocks[i], stream, sight,
                       cache = caches ? &(*caches)[i] : nullptr] {
      return block(stream, sight, cache);
    };
    stream = config_.recompute ? recompute(context(), work) : work();
  }
  return dropout(stack.norm(stream[0], stream[1], rate).normalized, rate);
}

AttentionOptions T5::attention_options(bool causal) const {
  return {.heads = config_.heads, .causal = causal, .dropout = config_.dropout, .scale = 1};
}

Tensor T5::hidden_states(const Batch& batch) const {
  const int64_t length = length_of(batch.inputs, "inputs");
  const Tensor lengths = batch.find("lengths");
  return run(encoder_, batch.inputs,
             {.options = attention_options(false),
              .mask = {.query_lengths = lengths,
                       .key_lengths = lengths,
                       .bias = encoder_.bias(0, length, length)}});
}

Tensor T5::for_head(const Tensor& x) const {
  return config_.scale_head ? scale(x, 1 / std::sqrt(static_cast<float>(config_.dim))) : x;
}

// The targets' padding comes after them, where the causal mask hides it.
Tensor T5::decode(const Batch& batch) const {
  const Tensor source = hidden_states(batch);
  const Tensor ids = batch.at("decoder_inputs");
  const int64_t length = length_of(ids, "decoder_inputs");
  return for_head(run(decoder_, ids,
                      {.options = attention_options(true),
                       .mask = {.bias = decoder_.bias(0, length, length)},
                       .source = source,
                       .source_lengths = batch.find("lengths")}));
}

Tensor T5::logits(const Batch& batch) const { return head_(decode(batch)); }

Tensor T5::loss(const Batch& batch) const { return head_.loss(decode(batch), batch.targets); }

T5::Decoder::Decoder(T5 model, const Batch& sources)
    : model_(std::move(model)), caches_(model_.decoder_.blocks.size()) {
  const Inference inference{model_.context()};
  sight_ = {.options = model_.attention_options(false),
            .source = model_.hidden_states(sources),
            .source_lengths = sources.find("lengths")};
}

Tensor T5::Decoder::next_logits(const Tensor& ids) {
  const Context& context = model_.context();
  const int64_t rows = sight_.source.dim(0);
  require(ids && ids.shape() == Shape{rows}, "T5", "next_logits needs one id for each of the ",
          rows, " sources");
  const Inference inference{context};
  const int64_t capacity = ((length_ / kCacheStep) + 1) * kCacheStep;
  const std::vector seen(rows, static_cast<int32_t>(length_ + 1));
  sight_.mask = {.key_lengths = Tensor::from_ints(context, {rows}, seen),
                 .bias = model_.decoder_.bias(length_, 1, capacity)};
  sight_.newest = eq(reshape(arange(context, capacity), {-1, 1}), length_);
  const Tensor x = model_.run(model_.decoder_, reshape(ids, {rows, 1}), sight_, &caches_);
  ++length_;
  return model_.head_(model_.for_head(reshape(x, {rows, -1})));
}

}  // namespace hs
