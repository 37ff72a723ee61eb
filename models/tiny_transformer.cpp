#include "halfstep/tiny_transformer.h"

#include <cmath>
#include <string>

#include "halfstep/error.h"

namespace hs {
namespace {

TransformerConfig checked(const TransformerConfig& c) {
  const auto require = [](bool condition, const std::string& problem) {
    if (!condition) throw InputError{"TinyTransformer: " + problem};
  };
  require(c.vocab_size > 0 && c.dim > 0 && c.layers > 0 && c.heads > 0 && c.mlp_width() > 0 &&
              c.max_seq_len > 0,
          "vocab_size, dim, layers, heads, mlp_dim and max_seq_len must be positive");
  require(c.dim % c.heads == 0, "heads is " + std::to_string(c.heads) +
                                    ", which does not divide dim (" + std::to_string(c.dim) + ")");
  return c;
}

FusedNorm make_norm(Parameters& parameters, const std::string& name, const TransformerConfig& c) {
  return {
      c.norm, parameters, name, c.dim, {.eps = c.norm_eps, .bias = c.bias, .feeds_matmul = true}};
}

Tensor activate(Activation activation, const Tensor& x) {
  if (activation == Activation::relu) return relu(x);
  return activation == Activation::gelu ? gelu(x) : gelu_tanh(x);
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
      norm_(make_norm(parameters, "norm", config)) {
  if (config.tie_embeddings) return;
  head_.emplace(parameters, "head", config.dim, config.vocab_size,
                LinearOptions{.bias = config.bias});
}

std::vector<TinyTransformer::Block> TinyTransformer::make_blocks(Parameters& parameters,
                                                                 const TransformerConfig& c) {
  const LinearOptions inner{.bias = c.bias};
  LinearOptions residual = inner;
  residual.init_deviation /= std::sqrt(2 * static_cast<float>(c.layers));
  std::vector<Block> blocks;
  for (int64_t i = 0; i < c.layers; ++i) {
    const std::string name = "blocks." + std::to_string(i);
    blocks.push_back({.norm1 = make_norm(parameters, name + ".norm1", c),
                      .qkv = {parameters, name + ".attn.qkv", c.dim, 3 * c.dim, inner},
                      .proj = {parameters, name + ".attn.proj", c.dim, c.dim, residual},
                      .norm2 = make_norm(parameters, name + ".norm2", c),
                      .up = {parameters, name + ".mlp.up", c.dim, c.mlp_width(), inner},
                      .down = {parameters, name + ".mlp.down", c.mlp_width(), c.dim, residual}});
  }
  return blocks;
}

Tensor TinyTransformer::embed(const Tensor& ids) const {
  if (ids.rank() != 2 || (positions_ && ids.dim(1) > config_.max_seq_len)) {
    throw InputError{"TinyTransformer: ids has shape " + to_string(ids.shape()) +
                     ", but must be [batch, length], and max_seq_len is " +
                     std::to_string(config_.max_seq_len)};
  }
  const Tensor x = tokens_(ids);
  return positions_ ? add(x, slice(positions_->weight, 0, ids.dim(1))) : x;
}

Tensor TinyTransformer::operator()(const Tensor& ids) const {
  const float rate = config_.dropout;
  const AttentionOptions attending{
      .heads = config_.heads, .causal = config_.causal, .dropout = rate};

  // Each branch joins the residual stream inside the next norm's kernel.
  Residual x{.sum = dropout(embed(ids), rate)};
  Tensor branch;
  for (const Block& block : blocks_) {
    x = block.norm1(x.sum, branch);
    branch = dropout(block.proj(attention(block.qkv(x.normalized), attending)), rate);
    x = block.norm2(x.sum, branch);
    branch = dropout(block.down(activate(config_.activation, block.up(x.normalized))), rate);
  }
  x = norm_(x.sum, branch);
  return head_ ? (*head_)(x.normalized) : linear(x.normalized, tokens_.weight);
}

Tensor TinyTransformer::loss(const Batch& batch) const {
  return cross_entropy((*this)(batch.inputs), batch.targets);
}

}  // namespace hs
