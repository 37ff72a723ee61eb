#include "models/modernbert/modernbert.h"

#include "models/shared/pooling.h"
#include "src/base/require.h"

namespace hs {
namespace {

FusedNormOptions norm_options(const TransformerConfig& c, const ModernBertConfig& own,
                              bool feeds_matmul) {
  return {.eps = c.norm_eps, .bias = own.norm_bias, .feeds_matmul = feeds_matmul};
}

AttentionLayerOptions attention_options(const TransformerConfig& c, const ModernBertConfig& own,
                                        int64_t layer) {
  const int64_t window = own.windows.of(layer);
  return {.attention = {.heads = c.heads, .dropout = c.dropout_rates().attention, .window = window},
          .head_width = c.head_width(),
          .qkv = {.bias = own.attention_bias},
          .proj = {.bias = own.attention_bias},
          .rope = RopeOptions{.base = window > 0 ? own.local_rope_base : c.rope_base},
          .one_qkv_adapter = true};
}

struct ModernBertBlock {
  ModernBertBlock(const Scope& scope, const TransformerConfig& c, const ModernBertConfig& own,
                  int64_t layer)
      : attention(scope, "attn", c.dim, attention_options(c, own, layer)),
        norm2(scope, "norm2", c.dim, norm_options(c, own, true)),
        mlp(scope, "mlp", c.dim, c.mlp_width(),
            {.activation = c.activation,
             .up = {.bias = own.mlp_bias},
             .down = {.bias = own.mlp_bias},
             .dropout = c.dropout_rates().residual,
             .one_adapter = true}),
        attention_dropout(c.dropout_rates().attention) {
    // The first block reads the embeddings, which have just been normalized.
    if (layer > 0) norm1.emplace(scope, "norm1", c.dim, norm_options(c, own, true));
  }

  BlockState operator()(const BlockState& state, const AttentionInputs& inputs) const {
    Residual x = norm1 ? (*norm1)(state[0], state[1]) : Residual{state[0], state[0]};
    x = norm2(x.sum, attention(x.normalized, inputs), attention_dropout);
    const Tensor last_branch = mlp(x.normalized);
    return {x.sum, last_branch};
  }

  std::optional<FusedLayerNorm> norm1;
  Attention attention;
  FusedLayerNorm norm2;
  Mlp mlp;
  float attention_dropout;
};

}  // namespace

ModernBert::ModernBert(const Scope& scope, const TransformerConfig& config,
                       const ModernBertConfig& own)
    : Backbone(scope, config),
      tokens_(body_of(scope), "tokens", config.vocab_size, config.dim),
      token_norm_(body_of(scope), "token_norm", config.dim, norm_options(config, own, false)),
      blocks_(body_of(scope), config.layers, config.recomputed_of(config.layers),
              [&](const Scope& block, int64_t layer) {
                return ModernBertBlock{block, config, own, layer};
              }),
      norm_(body_of(scope), "norm", config.dim, norm_options(config, own, false)),
      pools_mean_(own.pools_mean) {
  if (config.labels == 0) return;
  const Scope head = scope.owned_by(Owner::classifier);
  pooler_ = {{head, "pooler", config.dim, config.dim, {.bias = own.classifier_bias}},
             {head, "pooler_norm", config.dim, norm_options(config, own, false)}};
  add_classifier(scope, true);
}

Tensor ModernBert::hidden_states(const Batch& batch) const {
  require_extras(batch, "ModernBert", {"lengths"});
  const Tensor& ids = batch.inputs;
  require(ids && ids.rank() == 2 && ids.dim(1) > 0, "ModernBert",
          "the inputs must be ids [batch, length]");
  const Tensor lengths = batch.find("lengths");
  const Tensor x = dropout(token_norm_(tokens_(ids)), config().dropout_rates().embedding);
  const BlockState state =
      blocks_({x, Tensor{}}, {.mask = {.query_lengths = lengths, .key_lengths = lengths}});
  return norm_(state[0], state[1]).normalized;
}

Tensor ModernBert::head_inputs(const Batch& batch) const {
  if (!pooler_)
    refuse("ModernBert", "the config has no labels, so the model has no head to classify with");
  Tensor x = hidden_states(batch);
  if (config().head != HeadKind::tags) {
    x = pools_mean_ ? mean_pooling({x, batch.find("lengths")})
                    : reshape(slice_axis(x, 1, 0, 1), {-1, config().dim});
  }
  return dropout(pooler_->norm(gelu(pooler_->dense(x))), config().dropout_rates().classifier);
}

}  // namespace hs
