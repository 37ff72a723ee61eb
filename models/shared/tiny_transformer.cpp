#include "halfstep/tiny_transformer.h"

#include <cmath>

#include "models/shared/decoder_family.h"
#include "src/base/require.h"

namespace hs {
namespace {

constexpr const char* kWho = "TinyTransformer";

/// Null if the `model` keys describe the model in full.
const DecoderFamily* family_of(const TransformerConfig& c) {
  return dynamic_cast<const DecoderFamily*>(c.family.get());
}

TransformerConfig checked(const TransformerConfig& c) {
  require(!c.family || family_of(c), kWho,
          "the config is not a decoder's; make_model builds any, as Bert and T5 do their own");
  require(c.vocab_size > 0 && c.dim > 0 && c.layers > 0 && c.heads > 0 && c.kv_head_count() > 0 &&
              c.head_dim >= 0 && c.mlp_width() > 0 && c.max_seq_len > 0 && c.labels >= 0,
          kWho,
          "vocab_size, dim, layers, heads, kv_heads, head_dim, mlp_dim and max_seq_len must be "
          "positive");
  require(c.head != HeadKind::tags, kWho, "only an encoder can have tags");
  require(c.head_dim != 0 || c.dim % c.heads == 0, kWho, "heads is ", c.heads,
          ", which does not divide dim (", c.dim, ")");
  return c;
}

FusedNormOptions last_norm_options(const TransformerConfig& c) {
  return (c.family ? family_of(c)->options_of(c, 0) : block_options(c)).norm;
}

std::optional<Embedding> make_positions(const Scope& scope, const TransformerConfig& c) {
  if (c.position != Position::learned) return std::nullopt;
  return Embedding{scope, "positions", c.max_seq_len, c.dim};
}

Stack make_blocks(const Scope& scope, const TransformerConfig& c) {
  return {scope, c.layers, c.recomputed_of(c.layers),
          [&](const Scope& block, int64_t layer) -> Block {
            if (const DecoderFamily* own = family_of(c)) return own->make_block(block, c, layer);
            return PreNormBlock{block, block_options(c)};
          }};
}

Tensor scaled_logit_inputs(const Tensor& states, const TransformerConfig& c) {
  const float factor = c.family ? family_of(c)->logit_scale() : 1;
  return factor == 1 ? states : scale(states, factor);
}

/// [batch, dim]. A row of no tokens, which pads a batch, gives its first.
Tensor last_tokens(const Tensor& states, const Tensor& lengths) {
  const int64_t rows = states.dim(0);
  const int64_t length = states.dim(1);
  if (!lengths) return reshape(slice_axis(states, 1, length - 1, length), {rows, -1});
  const Tensor last = maximum(add_scalar(cast(lengths, DType::fp32), -1), 0);
  const Tensor indices = reshape(cast(last, DType::int32), {rows, 1, 1});
  return reshape(gather(states, 1, broadcast_to(indices, {rows, 1, states.dim(2)})), {rows, -1});
}

}  // namespace

BlockOptions block_options(const TransformerConfig& c) {
  const LinearOptions inner{.bias = c.bias};
  LinearOptions residual = inner;
  residual.init_deviation /= std::sqrt(2 * static_cast<float>(c.layers));
  AttentionLayerOptions attention{
      .attention = {c.heads, c.causal, c.dropout_rates().attention, c.kv_heads},
      .head_width = c.head_width(),
      .qkv = {.bias = c.bias || c.qkv_bias},
      .proj = residual,
      .one_qkv_adapter = c.position != Position::rope};
  if (c.qk_norm) attention.qk_norm_eps = c.norm_eps;
  if (c.position == Position::rope)
    attention.rope = {.base = c.rope_base, .scaling = c.rope_scaling};
  return {.width = c.dim,
          .mlp_width = c.mlp_width(),
          .norm_kind = c.norm,
          .norm = {.eps = c.norm_eps, .bias = c.bias, .feeds_matmul = true},
          .attention = attention,
          .mlp = {c.activation, inner, residual},
          .dropout = c.dropout_rates().residual};
}

std::shared_ptr<Backbone> DecoderFamily::build(const Scope& scope,
                                               const TransformerConfig& config) const {
  return std::make_shared<TinyTransformer>(scope, config);
}

std::string DecoderFamily::with_prefix(const std::string& prefix, const std::string& stored) {
  const bool is_whole = stored.starts_with(prefix) || stored.starts_with(kTheirHead) ||
                        stored.starts_with(kTheirClassifier);
  return is_whole ? stored : prefix + stored;
}

TinyTransformer::TinyTransformer(const Scope& scope, const TransformerConfig& config)
    : Backbone(scope, checked(config)),
      tokens_(body_of(scope), "tokens", config.vocab_size, config.dim),
      positions_(make_positions(body_of(scope), config)),
      blocks_(make_blocks(body_of(scope), config)),
      norm_(config.norm, body_of(scope), "norm", config.dim, last_norm_options(config)) {
  config.labels > 0 ? add_classifier(scope, false) : add_token_head(scope, tokens_, config.bias);
}

Tensor TinyTransformer::embed(const Tensor& ids, const AttentionInputs& inputs) const {
  const TransformerConfig& c = config();
  const bool counts_positions = positions_ && !inputs.positions;
  require(ids.rank() == 2 && (!counts_positions || ids.dim(1) <= c.max_seq_len), kWho,
          "ids has shape ", ids.shape(), ", but must be [batch, length], and max_seq_len is ",
          c.max_seq_len);
  require(!inputs.positions || inputs.positions.shape() == ids.shape(), kWho,
          "positions must have the shape of the ids");
  const float factor = c.family ? family_of(c)->embedding_scale(c) : 1;
  const Tensor counted = counts_positions ? slice(positions_->weight, 0, ids.dim(1)) : Tensor{};
  if (factor == 1 && (counts_positions || !positions_)) return tokens_(ids, counted);
  Tensor x = factor == 1 ? tokens_(ids) : scale(tokens_(ids), factor);
  return positions_ ? add(x, counted ? counted : (*positions_)(inputs.positions)) : x;
}

Tensor TinyTransformer::run_blocks(const Tensor& ids, const AttentionInputs& inputs) const {
  const DropoutRates rates = config().dropout_rates();
  const BlockState state =
      blocks_({dropout(embed(ids, inputs), rates.embedding), Tensor{}}, inputs);
  return norm_(state[0], state[1], rates.residual).normalized;
}

Tensor TinyTransformer::hidden_states(const Batch& batch) const {
  require_extras(batch, kWho, {"lengths", "documents", "positions"});
  const Tensor lengths = batch.find("lengths");
  return run_blocks(batch.inputs, {.positions = batch.find("positions"),
                                   .mask = {.query_lengths = lengths,
                                            .key_lengths = lengths,
                                            .documents = batch.find("documents")}});
}

Tensor TinyTransformer::head_inputs(const Batch& batch) const {
  if (config().labels == 0) return scaled_logit_inputs(hidden_states(batch), config());
  require(!batch.find("documents"), kWho,
          "a head for labels judges whole rows, so the batch cannot have documents");
  return last_tokens(hidden_states(batch), batch.find("lengths"));
}

Tensor TinyTransformer::decode(const Tensor& ids, const AttentionInputs& inputs) const {
  if (!config().causal) return Backbone::decode(ids, inputs);
  return scaled_logit_inputs(run_blocks(ids, inputs), config());
}

}  // namespace hs
