#include "models/gpt2/gpt2.h"

#include "halfstep/ops.h"
#include "models/hugging_face/config_fields.h"
#include "src/base/require.h"

namespace hs::hugging_face {
namespace {

constexpr const char* kPrefix = "transformer.";

TransformerConfig read_config(const JsonInput& json) {
  require_flag(json["scale_attn_weights"], true);
  require_flag(json["scale_attn_by_inverse_layer_idx"], false);
  require_flag(json["add_cross_attention"], false);
  // transformers takes the names that other families use before GPT-2's own.
  const auto either = [&](const char* common, const char* own) {
    return json[json[common] ? common : own];
  };
  const int64_t dim = size_or(either("hidden_size", "n_embd"), 768);
  const int64_t heads = size_or(either("num_attention_heads", "n_head"), 12);
  require_divisor(either("num_attention_heads", "n_head"), heads, dim);
  return {.vocab_size = size_or(json["vocab_size"], 50257),
          .dim = dim,
          .layers = size_or(either("num_hidden_layers", "n_layer"), 12),
          .heads = heads,
          .kv_heads = heads,
          .mlp_dim = size_or(json["n_inner"], 4 * dim),
          .norm_eps = number_or(json["layer_norm_epsilon"], 1e-5F),
          .activation = activation_or(json["activation_function"], "gelu_new"),
          .max_seq_len = size_or(either("max_position_embeddings", "n_positions"), 1024),
          .tie_embeddings = json["tie_word_embeddings"].flag(true)};
}

std::vector<Link> links_of(const TransformerConfig& c) {
  Links links{c, {.prefix = kPrefix, .norm_bias = true, .linear_bias = true, .transposed = true}};
  links.table("wte", "tokens", c.vocab_size);
  links.table("wpe", "positions", c.max_seq_len);
  for (int64_t i = 0; i < c.layers; ++i) {
    const std::string theirs = "h." + std::to_string(i);
    const std::string ours = "blocks." + std::to_string(i);
    links.norm(theirs + ".ln_1", ours + ".norm1");
    links.linear(theirs + ".attn.c_attn", ours + ".attn.qkv", c.dim, 3 * c.dim);
    links.linear(theirs + ".attn.c_proj", ours + ".attn.proj", c.dim, c.dim);
    links.norm(theirs + ".ln_2", ours + ".norm2");
    links.linear(theirs + ".mlp.c_fc", ours + ".mlp.up", c.dim, c.mlp_width());
    links.linear(theirs + ".mlp.c_proj", ours + ".mlp.down", c.mlp_width(), c.dim);
  }
  links.norm("ln_f", "norm");
  return std::move(links).with_head();
}

Json write_config(const TransformerConfig& c) {
  const auto need = [](bool condition, const char* what) {
    require(condition, "export", "without rope a model is written as a GPT-2, which needs ", what);
  };
  need(c.causal, "model.causal: true");
  need(c.norm == NormKind::layernorm, "model.norm: layernorm");
  need(!is_gated(c.activation), "a model.activation other than swiglu");
  need(c.kv_head_count() == c.heads, "model.kv_heads equal to model.heads");
  need(c.query_width() == c.dim, "model.head_dim: auto");
  need(!c.qk_norm, "model.qk_norm: false");

  return {{"architectures", {"GPT2LMHeadModel"}},
          {"n_embd", c.dim},
          {"n_layer", c.layers},
          {"n_head", c.heads},
          {"n_inner", c.mlp_width()},
          {"n_positions", c.max_seq_len},
          {"n_ctx", c.max_seq_len},  // for llama.cpp's converter
          {"layer_norm_epsilon", number(c.norm_eps)},
          {"activation_function", their_name_of(c.activation)},
          {"embd_pdrop", number(c.dropout)},
          {"attn_pdrop", number(c.dropout)},
          {"resid_pdrop", number(c.dropout)}};
}

/// GPT-2's head has no bias, but LayerNorm leaves room for one: the values that it normalizes sum
/// to zero. So the head takes over the norm's weight and bias, the norm adds 1 to each value, and
/// each row of the head is shifted until its sum is the bias that it must give.
void fold_head_bias(Weights& w) {
  const Context& context = w["head.weight"].context();
  const int64_t dim = w["head.weight"].dim(1);
  const Tensor bias = linear(w["norm.bias"], w["head.weight"], w["head.bias"]);
  const Tensor head = mul(w["head.weight"], w["norm.weight"]);
  const Tensor shift = scale(sub(bias, sum(head, 1)), 1 / static_cast<float>(dim));
  w["norm.weight"] = w["norm.bias"] = Tensor::full(context, {dim}, 1);
  w["head.weight"] = add(head, repeat(shift, 1, dim));
  w.erase("head.bias");
}

/// GPT-2 has biases and positions even where our config does not: there they are zeros.
void adapt_for_export(const TransformerConfig& config, Weights& weights) {
  if (weights.empty()) return;
  if (config.bias && !config.tie_embeddings && weights.contains("head.bias"))
    fold_head_bias(weights);
  const Context context = weights.begin()->second.context();
  for (const Link& link : links_of(config)) {
    const bool ours_lacks = (link.ours.ends_with(".bias") && !config.bias) ||
                            (link.ours == "positions.weight" && config.position == Position::none);
    if (ours_lacks) weights.try_emplace(link.ours, Tensor::zeros(context, link.shape));
  }
}

}  // namespace

const Family kGpt2{
    .model_type = "gpt2",
    .prefix = kPrefix,
    .read_config = read_config,
    .links = links_of,
    .exports = [](const TransformerConfig& c) { return c.position != Position::rope; },
    .write_config = write_config,
    .adapt_for_export = adapt_for_export};

}  // namespace hs::hugging_face
