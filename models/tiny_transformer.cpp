#include "halfstep/tiny_transformer.h"

#include <cmath>
#include <string>

#include "halfstep/autograd.h"
#include "halfstep/error.h"

namespace hs {
namespace {

void require(bool condition, const std::string& problem) {
  if (!condition) throw InputError{"TinyTransformer: " + problem};
}

TransformerConfig checked(const TransformerConfig& c) {
  require(c.vocab_size > 0 && c.dim > 0 && c.layers > 0 && c.heads > 0 && c.kv_head_count() > 0 &&
              c.mlp_width() > 0 && c.max_seq_len > 0,
          "vocab_size, dim, layers, heads, kv_heads, mlp_dim and max_seq_len must be positive");
  require(c.dim % c.heads == 0, "heads is " + std::to_string(c.heads) +
                                    ", which does not divide dim (" + std::to_string(c.dim) + ")");
  return c;
}

FusedNorm make_norm(Parameters& parameters, const std::string& name, const TransformerConfig& c) {
  return {
      c.norm, parameters, name, c.dim, {.eps = c.norm_eps, .bias = c.bias, .feeds_matmul = true}};
}

Tensor attend(const TransformerConfig& c, Tensor qkv, const Tensor& cache, int64_t past) {
  if (c.position == Position::rope) qkv = rope(qkv, {c.heads, c.kv_heads, c.rope_base, past});
  if (cache) return cached_attention(qkv, cache, {c.heads, c.kv_heads, past});
  return attention(qkv, {c.heads, c.causal, c.dropout, c.kv_heads});
}

}  // namespace

TinyTransformer::TinyTransformer(Parameters& parameters, const TransformerConfig& config)
    : config_(checked(config)),
      tokens_(parameters, "tokens", config.vocab_size, config.dim),
      positions_(
          config.position == Position::learned
              ? std::optional{Embedding{parameters, "positions", config.max_seq_len, config.dim}}
              : std::nullopt),
      blocks_(make_blocks(parameters, config)),
      norm_(make_norm(parameters, "norm", config)),
      head_weight_(tokens_.weight) {
  if (config.tie_embeddings) return;
  const Linear head{parameters, "head", config.dim, config.vocab_size, {.bias = config.bias}};
  head_weight_ = head.weight;
  head_bias_ = head.bias;
}

std::vector<TinyTransformer::Block> TinyTransformer::make_blocks(Parameters& parameters,
                                                                 const TransformerConfig& c) {
  const LinearOptions inner{.bias = c.bias};
  LinearOptions residual = inner;
  residual.init_deviation /= std::sqrt(2 * static_cast<float>(c.layers));
  const int64_t qkv_width = c.dim + 2 * c.kv_width();
  const int64_t up_width = (c.activation == Activation::swiglu ? 2 : 1) * c.mlp_width();
  std::vector<Block> blocks;
  for (int64_t i = 0; i < c.layers; ++i) {
    const std::string name = "blocks." + std::to_string(i);
    blocks.push_back({.norm1 = make_norm(parameters, name + ".norm1", c),
                      .qkv = {parameters, name + ".attn.qkv", c.dim, qkv_width, inner},
                      .proj = {parameters, name + ".attn.proj", c.dim, c.dim, residual},
                      .norm2 = make_norm(parameters, name + ".norm2", c),
                      .up = {parameters, name + ".mlp.up", c.dim, up_width, inner},
                      .down = {parameters, name + ".mlp.down", c.mlp_width(), c.dim, residual}});
  }
  return blocks;
}

Tensor TinyTransformer::embed(const Tensor& ids, int64_t past) const {
  if (ids.rank() != 2 || (positions_ && past + ids.dim(1) > config_.max_seq_len)) {
    throw InputError{"TinyTransformer: ids has shape " + to_string(ids.shape()) +
                     ", but must be [batch, length], and max_seq_len is " +
                     std::to_string(config_.max_seq_len)};
  }
  const Tensor x = tokens_(ids);
  return positions_ ? add(x, slice(positions_->weight, past, past + ids.dim(1))) : x;
}

// Each branch meets its dropout and joins the residual stream inside the next norm's kernel.
std::vector<Tensor> TinyTransformer::Block::operator()(const TransformerConfig& c,
                                                       const std::vector<Tensor>& stream,
                                                       const Tensor& cache, int64_t past) const {
  Residual x = norm1(stream[0], stream[1], c.dropout);
  x = norm2(x.sum, proj(attend(c, qkv(x.normalized), cache, past)), c.dropout);
  return {x.sum,
          feed_forward(x.normalized, {up.weight, up.bias, down.weight, down.bias}, c.activation)};
}

Tensor TinyTransformer::features(const Tensor& ids, const KvCache* cache) const {
  const int64_t past = cache ? cache->length_ : 0;
  std::vector stream{dropout(embed(ids, past), config_.dropout), Tensor{}};
  for (size_t i = 0; i < blocks_.size(); ++i) {
    const auto run = [block = blocks_[i], c = config_, stream, past,
                      layer = cache ? cache->layers_[i] : Tensor{}] {
      return block(c, stream, layer, past);
    };
    stream = config_.recompute ? recompute(context(), run) : run();
  }
  return norm_(stream[0], stream[1], config_.dropout).normalized;
}

Tensor TinyTransformer::operator()(const Tensor& ids) const {
  return linear(features(ids), head_weight_, head_bias_);
}

Tensor TinyTransformer::loss(const Batch& batch) const {
  return linear_cross_entropy(features(batch.inputs), head_weight_, head_bias_, batch.targets);
}

Tensor TinyTransformer::next_logits(const Tensor& ids, KvCache& cache) const {
  require(config_.causal, "only a causal model can continue a sequence");
  require(ids.rank() == 1 && ids.size() > 0, "next_logits needs ids of shape [length]");
  const Inference inference{context()};
  while (cache.layers_.size() < blocks_.size()) {
    cache.layers_.push_back(Tensor::zeros(context(), {1, cache.capacity_, 2 * config_.kv_width()}));
  }
  const Tensor x = reshape(features(reshape(ids, {1, -1}), &cache), {ids.size(), -1});
  cache.length_ += ids.size();
  return linear(reshape(slice(x, ids.size() - 1, ids.size()), {-1}), head_weight_, head_bias_);
}

}  // namespace hs
