#include "halfstep/bert.h"

#include "src/base/require.h"

namespace hs {
namespace {

using Variant = BertConfig::Variant;

TransformerConfig checked(const TransformerConfig& c) {
  const BertConfig own = bert_config_of(c);
  require(c.vocab_size > 0 && c.dim > 0 && c.layers > 0 && c.heads > 0 && c.mlp_width() > 0 &&
              c.max_seq_len > 0 && own.token_types >= 0 && own.first_position >= 0 && c.labels >= 0,
          "Bert",
          "vocab_size, dim, layers, heads, mlp_dim and max_seq_len must be positive, and "
          "token_types, first_position and labels at least 0");
  require(c.query_width() == c.dim && c.kv_width() == c.dim, "Bert", "a width of ", c.dim,
          " cannot have ", c.heads, " heads of ", c.head_width(), ", with ", c.kv_head_count(),
          " for keys and values");
  return c;
}

Tensor first_token(const Tensor& x) { return reshape(slice_axis(x, 1, 0, 1), {-1, x.dim(-1)}); }

/// Its state is the residual stream, and the same in the type of the matmuls.
struct PostNormBlock {
  PostNormBlock(const Scope& scope, const TransformerConfig& c, int64_t layer)
      : attention(scope, "attn", c.dim,
                  {{.heads = c.heads, .dropout = c.dropout_rates().attention}, c.head_width()}),
        norm1(scope, "norm1", c.dim, {.eps = c.norm_eps, .also_for_matmul = true}),
        mlp(scope, "mlp", c.dim, c.mlp_width(), {c.activation}),
        norm2(scope, "norm2", c.dim, {.eps = c.norm_eps, .also_for_matmul = true}),
        attention_dropout(
            bert_config_of(c).variant == Variant::distilbert ? 0 : c.dropout_rates().residual),
        mlp_dropout(c.dropout_rates().residual),
        is_last(layer == c.layers - 1) {}

  // Each branch meets its dropout and joins the residual stream inside the norm's kernel.
  BlockState operator()(const BlockState& state, const AttentionInputs& inputs) const {
    // No later block attends to what the last one gives, so it may leave out the other tokens.
    const auto wanted = [&](const Tensor& x) {
      return is_last && inputs.only_first_token ? first_token(x) : x;
    };
    const Tensor attended = attention.attend(state[1], inputs);
    Residual x = norm1(wanted(state[0]), attention.proj(wanted(attended)), attention_dropout);
    x = norm2(x.normalized, mlp(x.normalized_for_matmul), mlp_dropout);
    return {x.normalized, x.normalized_for_matmul};
  }

  Attention attention;
  FusedLayerNorm norm1;
  Mlp mlp;
  FusedLayerNorm norm2;
  float attention_dropout;
  float mlp_dropout;
  bool is_last;
};

std::optional<Embedding> make_types(const Scope& scope, int64_t types, int64_t dim) {
  if (types == 0) return std::nullopt;
  return Embedding{scope, "types", types, dim};
}

}  // namespace

Bert::Bert(const Scope& scope, const TransformerConfig& config)
    : Backbone(scope, checked(config)),
      own_(bert_config_of(config)),
      tokens_(body_of(scope), "tokens", config.vocab_size, config.dim),
      positions_(body_of(scope), "positions", own_.first_position + config.max_seq_len, config.dim),
      norm_(body_of(scope), "norm", config.dim, {.eps = config.norm_eps}),
      types_(make_types(body_of(scope), own_.token_types, config.dim)),
      blocks_(
          body_of(scope), config.layers, config.recomputed_of(config.layers),
          [&](const Scope& block, int64_t layer) { return PostNormBlock{block, config, layer}; }) {
  if (config.labels == 0) return;
  if (config.head != HeadKind::tags)
    pooler_.emplace(scope.owned_by(Owner::classifier), "pooler", config.dim, config.dim);
  add_classifier(scope, true);
}

Tensor Bert::embed(const Batch& batch) const {
  const Tensor& ids = batch.inputs;
  require(ids && ids.rank() == 2 && ids.dim(1) > 0 && ids.dim(1) <= config().max_seq_len, "Bert",
          "the inputs must be ids [batch, length], with a length from 1 to ", config().max_seq_len);
  const auto rows_of = [&](const Embedding& table, const char* name, int64_t first, int64_t count) {
    const Tensor given = batch.find(name);
    require(!given || given.shape() == ids.shape(), "Bert", name,
            " must have the shape of the ids");
    return given ? table(given) : slice(table.weight, first, first + count);
  };
  Tensor places = rows_of(positions_, "positions", own_.first_position, ids.dim(1));
  if (types_) places = add(places, rows_of(*types_, "token_types", 0, 1));
  return dropout(norm_(add(tokens_(ids), places)), config().dropout_rates().embedding);
}

Tensor Bert::encode(const Batch& batch, bool only_first_token) const {
  require_extras(batch, "Bert", {"lengths", "token_types", "positions"});
  const Tensor lengths = batch.find("lengths");
  return blocks_(BlockState(2, embed(batch)),
                 {.mask = {.query_lengths = lengths, .key_lengths = lengths},
                  .only_first_token = only_first_token})[0];
}

Tensor Bert::hidden_states(const Batch& batch) const { return encode(batch, false); }

Tensor Bert::head_inputs(const Batch& batch) const {
  if (config().labels == 0)
    refuse("Bert", "the config has no labels, so the model has no head to classify with");
  const float rate = config().dropout_rates().classifier;
  if (!pooler_) {  // a head for tags reads every token
    const bool is_distilled = own_.variant == Variant::distilbert;
    return dropout(hidden_states(batch), is_distilled ? config().dropout_rates().residual : rate);
  }
  Tensor x = encode(batch, true);
  if (own_.variant == Variant::roberta || own_.variant == Variant::xlm_roberta)
    x = dropout(x, rate);
  x = (*pooler_)(x);
  return dropout(own_.variant == Variant::distilbert ? relu(x) : hs::tanh(x), rate);
}

}  // namespace hs
