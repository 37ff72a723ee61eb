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
  require(c.architecture == Architecture::tiny_transformer,
          "the config is that of a BERT or a T5, which the classes Bert and T5 build");
  require(c.vocab_size > 0 && c.dim > 0 && c.layers > 0 && c.heads > 0 && c.kv_head_count() > 0 &&
              c.head_dim >= 0 && c.mlp_width() > 0 && c.max_seq_len > 0,
          "vocab_size, dim, layers, heads, kv_heads, head_dim, mlp_dim and max_seq_len must be "
          "positive");
  require(c.head_dim != 0 || c.dim % c.heads == 0, "heads is " + std::to_string(c.heads) +
                                                       ", which does not divide dim (" +
                                                       std::to_string(c.dim) + ")");
  return c;
}

FusedNorm make_norm(Parameters& parameters, const std::string& name, const TransformerConfig& c) {
  return {
      c.norm, parameters, name, c.dim, {.eps = c.norm_eps, .bias = c.bias, .feeds_matmul = true}};
}

std::optional<FusedNorm> make_head_norm(Parameters& parameters, const std::string& name,
                                        const TransformerConfig& c) {
  if (!c.qk_norm) return std::nullopt;
  return FusedNorm{NormKind::rmsnorm,
                   parameters,
                   name,
                   c.head_width(),
                   {.eps = c.norm_eps, .feeds_matmul = true}};
}

}  // namespace

KvCache::KvCache(const KvCache& other)
    : capacity_(other.capacity_), length_(other.length_), model_(other.model_) {
  for (const Tensor& layer : other.layers_) {
    layers_.push_back(Tensor::zeros(layer.context(), layer.shape(), layer.dtype()));
    layers_.back().copy_from(layer);
  }
}

TinyTransformer::TinyTransformer(Parameters& parameters, const TransformerConfig& config)
    : config_(checked(config)),
      tokens_(parameters, "tokens", config.vocab_size, config.dim),
      positions_(
          config.position == Position::learned
              ? std::optional{Embedding{parameters, "positions", config.max_seq_len, config.dim}}
              : std::nullopt),
      blocks_(make_blocks(parameters, config)),
      norm_(make_norm(parameters, "norm", config)),
      head_(
          config.tie_embeddings
              ? Linear{tokens_.weight}
              : Linear{parameters, "head", config.dim, config.vocab_size, {.bias = config.bias}}) {
  if (!config.tie_embeddings) parameters.mark_as_table("head.weight");
}

std::vector<TinyTransformer::Block> TinyTransformer::make_blocks(Parameters& parameters,
                                                                 const TransformerConfig& c) {
  const LinearOptions inner{.bias = c.bias};
  LinearOptions residual = inner;
  residual.init_deviation /= std::sqrt(2 * static_cast<float>(c.layers));
  const int64_t qkv_width = c.query_width() + 2 * c.kv_width();
  std::vector<Block> blocks;
  for (int64_t i = 0; i < c.layers; ++i) {
    const std::string name = "blocks." + std::to_string(i);
    blocks.push_back(
        {.norm1 = make_norm(parameters, name + ".norm1", c),
         .qkv = {parameters, name + ".attn.qkv", c.dim, qkv_width, {.bias = c.bias || c.qkv_bias}},
         .q_norm = make_head_norm(parameters, name + ".attn.q_norm", c),
         .k_norm = make_head_norm(parameters, name + ".attn.k_norm", c),
         .proj = {parameters, name + ".attn.proj", c.query_width(), c.dim, residual},
         .norm2 = make_norm(parameters, name + ".norm2", c),
         .mlp = {
             parameters, name + ".mlp", c.dim, c.mlp_width(), {c.activation, inner, residual}}});
    parameters.split_rows(name + ".attn.qkv.weight", {c.query_width(), c.kv_width(), c.kv_width()});
  }
  return blocks;
}

Tensor TinyTransformer::embed(const Tensor& ids, const Placement& at) const {
  const bool counts_positions = positions_ && !at.positions;
  if (ids.rank() != 2 || (counts_positions && at.past + ids.dim(1) > config_.max_seq_len)) {
    throw InputError{"TinyTransformer: ids has shape " + to_string(ids.shape()) +
                     ", but must be [batch, length], and max_seq_len is " +
                     std::to_string(config_.max_seq_len)};
  }
  require(!at.positions || at.positions.shape() == ids.shape(),
          "positions must have the shape of the ids");
  Tensor x = tokens_(ids);
  if (!positions_) return x;
  return add(x, counts_positions ? slice(positions_->weight, at.past, at.past + ids.dim(1))
                                 : (*positions_)(at.positions));
}

Tensor TinyTransformer::Block::attend(const TransformerConfig& c, const Tensor& x,
                                      const Placement& at) const {
  const AttentionOptions options{c.heads, c.causal, c.dropout, c.kv_heads};
  QkTransform transform{.norm_eps = c.norm_eps, .positions = at.positions};
  if (q_norm) transform.q_norm = q_norm->weight;
  if (k_norm) transform.k_norm = k_norm->weight;
  if (c.position == Position::rope)
    transform.rope = RopeOptions{.base = c.rope_base, .scaling = c.rope_scaling};
  if (at.cache)
    return cached_attention(qkv(x), {at.cache, at.past, at.positions}, options, transform);
  return self_attention(x, {qkv.weight, qkv.bias, qkv.adapters}, transform, options, at.mask);
}

// Each branch meets its dropout and joins the residual stream inside the next norm's kernel.
std::vector<Tensor> TinyTransformer::Block::operator()(const TransformerConfig& c,
                                                       const std::vector<Tensor>& stream,
                                                       const Placement& at) const {
  Residual x = norm1(stream[0], stream[1], c.dropout);
  x = norm2(x.sum, proj(attend(c, x.normalized, at)), c.dropout);
  return {x.sum, mlp(x.normalized)};
}

Tensor TinyTransformer::run_blocks(const Tensor& ids, Placement at, const KvCache* cache) const {
  std::vector stream{dropout(embed(ids, at), config_.dropout), Tensor{}};
  for (size_t i = 0; i < blocks_.size(); ++i) {
    if (cache) at.cache = cache->layers_[i];
    const auto run = [block = blocks_[i], c = config_, stream, at] { return block(c, stream, at); };
    stream = config_.recompute ? recompute(context(), run) : run();
  }
  return norm_(stream[0], stream[1], config_.dropout).normalized;
}

Tensor TinyTransformer::hidden_states(const Batch& batch) const {
  const Tensor lengths = batch.find("lengths");
  return run_blocks(batch.inputs, {.positions = batch.find("positions"),
                                   .mask = {.query_lengths = lengths,
                                            .key_lengths = lengths,
                                            .documents = batch.find("documents")}});
}

Tensor TinyTransformer::logits(const Batch& batch) const { return head_(hidden_states(batch)); }

Tensor TinyTransformer::operator()(const Tensor& ids) const { return logits({ids}); }

Tensor TinyTransformer::loss(const Batch& batch) const {
  return head_.loss(hidden_states(batch), batch.targets);
}

void TinyTransformer::claim(KvCache& cache) const {
  if (cache.model_ == identity_) return;
  require(cache.length_ == 0, "the cache holds another model's keys and values; clear it first");
  std::vector<Tensor> layers(blocks_.size());
  for (Tensor& layer : layers)
    layer = Tensor::zeros(context(), {1, cache.capacity_, 2 * config_.kv_width()});
  cache.layers_ = std::move(layers);
  cache.model_ = identity_;
}

Tensor TinyTransformer::next_logits(const Tensor& ids, KvCache& cache) const {
  require(config_.causal, "only a causal model can continue a sequence");
  require(ids.rank() == 1 && ids.size() > 0, "next_logits needs ids of shape [length]");
  const Inference inference{context()};
  claim(cache);
  const Tensor x =
      reshape(run_blocks(reshape(ids, {1, -1}), {.past = cache.length_}, &cache), {ids.size(), -1});
  cache.length_ += ids.size();
  return head_(reshape(slice(x, ids.size() - 1, ids.size()), {-1}));
}

Tensor TinyTransformer::next_logits_at(const Tensor& id, const Tensor& position,
                                       KvCache& cache) const {
  require(config_.causal, "only a causal model can continue a sequence");
  require(id.size() == 1 && position.size() == 1, "next_logits_at needs one id and one position");
  const Inference inference{context()};
  claim(cache);
  const Placement at{.positions = reshape(position, {1, 1})};
  return head_(reshape(run_blocks(reshape(id, {1, 1}), at, &cache), {-1}));
}

}  // namespace hs
