#include "halfstep/transformer_layers.h"

#include <utility>

#include "halfstep/autograd.h"
#include "src/autograd/recomputed_blocks.h"
#include "src/ops/cached_attention.h"

namespace hs {
namespace {

int64_t query_width(const AttentionLayerOptions& options) {
  return options.attention.heads * options.head_width;
}

int64_t key_width(const AttentionLayerOptions& options) {
  const int64_t kv_heads = options.attention.kv_heads;
  return kv_heads != 0 ? kv_heads * options.head_width : query_width(options);
}

QkTransform make_transform(const Scope& scope, const AttentionLayerOptions& options) {
  if (!options.qk_norm_eps) return {.rope = options.rope};
  const float start = options.zero_centered_qk_norm ? 0 : 1;
  return {.q_norm = scope.add_full("q_norm.weight", {options.head_width}, start),
          .k_norm = scope.add_full("k_norm.weight", {options.head_width}, start),
          .norm_eps = *options.qk_norm_eps,
          .rope = options.rope,
          .zero_centered = options.zero_centered_qk_norm};
}

Tensor scaled(const Tensor& x, float factor) { return factor == 1 ? x : scale(x, factor); }

FusedNorm make_norm(const Scope& scope, const std::string& name, const BlockOptions& options) {
  return {options.norm_kind, scope, name, options.width, options.norm};
}

std::optional<PreNormBlock::Cross> make_cross(const Scope& scope, const BlockOptions& options) {
  if (!options.cross_attention) return std::nullopt;
  return PreNormBlock::Cross{make_norm(scope, "cross.norm", options),
                             {scope, "cross", options.width, options.attention}};
}

}  // namespace

Attention::Attention(const Scope& scope, const std::string& name, int64_t width,
                     const AttentionLayerOptions& options)
    : qkv(scope, name + ".qkv", width, query_width(options) + (2 * key_width(options)),
          options.qkv),
      transform(make_transform(scope / name, options)),
      proj(scope, name + ".proj", query_width(options), width, options.proj),
      settings(options) {
  const int64_t queries = query_width(options);
  const int64_t keys = key_width(options);
  const bool apart = !options.one_qkv_adapter;
  scope.set_projections(name + ".qkv", {{LoraTarget::q, "q", 0, queries, apart},
                                        {LoraTarget::k, "k", queries, keys, apart},
                                        {LoraTarget::v, "v", queries + keys, keys, apart},
                                        {LoraTarget::qkv, "qkv", 0, queries + (2 * keys), !apart}});
  scope.set_projections(name + ".proj", {{LoraTarget::o, "proj", 0, width}});
}

Tensor Attention::attend(const Tensor& x, const AttentionInputs& inputs) const {
  if (!inputs.cache) {
    QkTransform placed = transform;
    placed.positions = inputs.positions;
    return self_attention(x, qkv.operands(), placed, settings.attention, inputs.mask);
  }
  QkTransform placed = transform;
  placed.last_positions = inputs.cache.last_positions;
  const Tensor packed = qkv(x);
  return cached_attention(packed, inputs.cache.layer(inputs.layer, packed, 2 * key_width(settings)),
                          settings.attention, placed, inputs.mask.bias);
}

Tensor Attention::operator()(const Tensor& x, const AttentionInputs& inputs) const {
  return proj(scaled(attend(x, inputs), settings.output_scale));
}

// The keys and the values come from a product each, since parting one product's would copy them.
CrossAttention::CrossAttention(const Scope& scope, const std::string& name, int64_t width,
                               const AttentionLayerOptions& options)
    : q(scope, name + ".q", width, query_width(options), options.qkv),
      k(scope, name + ".k", width, key_width(options), options.qkv),
      v(scope, name + ".v", width, key_width(options), options.qkv),
      proj(scope, name + ".proj", query_width(options), width, options.proj),
      settings(options) {
  settings.attention.causal = false;
  scope.set_projections(name + ".q", {{LoraTarget::q, "q", 0, query_width(options)}});
  scope.set_projections(name + ".k", {{LoraTarget::k, "k", 0, key_width(options)}});
  scope.set_projections(name + ".v", {{LoraTarget::v, "v", 0, key_width(options)}});
  scope.set_projections(name + ".proj", {{LoraTarget::o, "proj", 0, width}});
}

Tensor CrossAttention::attend(const Tensor& x, const AttentionInputs& inputs) const {
  if (!inputs.source_cache) {
    const Tensor keys = k(inputs.source);
    const Tensor values = v(inputs.source);
    return scaled_dot_product_attention(q(x), keys, values, settings.attention,
                                        {.key_lengths = inputs.source_lengths});
  }
  const Tensor queries = q(x);
  const AttentionCache cache =
      inputs.source_cache.layer(inputs.layer, queries, 2 * key_width(settings));
  if (inputs.source) {
    append_to_cache(concat({k(inputs.source), v(inputs.source)}, -1),
                    {.keys_and_values = cache.keys_and_values, .pages = cache.pages});
  }
  return attend_to_cache(queries, cache, settings.attention);
}

Tensor CrossAttention::operator()(const Tensor& x, const AttentionInputs& inputs) const {
  return proj(scaled(attend(x, inputs), settings.output_scale));
}

PreNormBlock::PreNormBlock(const Scope& scope, const BlockOptions& options)
    : norm1(make_norm(scope, "norm1", options)),
      attention(scope, "attn", options.width, options.attention),
      cross(make_cross(scope, options)),
      norm2(make_norm(scope, "norm2", options)),
      mlp(scope, "mlp", options.width, options.mlp_width, options.mlp),
      dropout(options.dropout) {}

// Each branch meets its dropout and joins the residual stream inside the next norm's kernel.
BlockState PreNormBlock::operator()(const BlockState& state, const AttentionInputs& inputs) const {
  Residual x = norm1(state[0], state[1], dropout);
  Tensor branch = attention(x.normalized, inputs);
  if (cross) {
    x = cross->norm(x.sum, branch, dropout);
    branch = cross->attention(x.normalized, inputs);
  }
  x = norm2(x.sum, std::exchange(branch, {}), dropout);
  // Not inside the braces: if it threw there, GCC 11 would leak x.sum, and with it the whole graph.
  branch = mlp(x.normalized);
  return {x.sum, branch};
}

Stack::Stack(const Scope& scope, int64_t layers, int64_t recomputed,
             const std::function<Block(const Scope&, int64_t layer)>& make_block)
    : recomputed_(recomputed) {
  for (int64_t layer = 0; layer < layers; ++layer) {
    blocks_.push_back(
        std::make_shared<Block>(make_block(scope / "blocks" / std::to_string(layer), layer)));
  }
}

BlockState Stack::operator()(BlockState state, AttentionInputs inputs) const {
  RecomputedBlocks recomputed{state[0].context()};
  for (inputs.layer = 0; inputs.layer < blocks_.size(); ++inputs.layer) {
    const auto run = [block = blocks_[inputs.layer], inputs](const BlockState& input) {
      return (*block)(input, inputs);
    };
    state = std::cmp_less(inputs.layer, recomputed_) ? recomputed.run(std::move(state), run)
                                                     : run(state);
  }
  return state;
}

}  // namespace hs
