#include "models/llama/llama.h"

#include "models/hugging_face/config_fields.h"
#include "src/base/require.h"

namespace hs::hugging_face {
namespace {

constexpr const char* kPrefix = "model.";

/// Version 5 of transformers moved rope_theta and rope_scaling into rope_parameters.
float rope_base(const JsonInput& json) {
  float base = 10000;
  for (const JsonInput& rope : {json, json["rope_scaling"], json["rope_parameters"]}) {
    for (const JsonInput& type : {rope["rope_type"], rope["type"]}) {
      if (type && type.text() != "default") type.reject("but only plain RoPE is supported");
    }
    const JsonInput share = rope["partial_rotary_factor"];
    if (number_or(share, 1) != 1) share.reject(kUnsupported);
    base = number_or(rope["rope_theta"], base);
  }
  require_flag(json["rope_interleaved"], false);
  return base;
}

TransformerConfig read_config(const JsonInput& json) {
  const int64_t dim = size_or(json["hidden_size"], 4096);
  const int64_t heads = size_or(json["num_attention_heads"], 32);
  const int64_t kv_heads = size_or(json["num_key_value_heads"], heads);
  require_divisor(json["num_attention_heads"], heads, dim);
  require_divisor(json["num_key_value_heads"], kv_heads, heads);
  if (size_or(json["head_dim"], dim / heads) != dim / heads) {
    json["head_dim"].reject("but only hidden_size / num_attention_heads is supported");
  }
  const JsonInput activation = json["hidden_act"];
  if (activation && activation.text() != "silu") activation.reject("but only silu is supported");
  const bool bias = json["attention_bias"].flag();
  if (json["mlp_bias"].flag() != bias) json["mlp_bias"].reject("but must equal attention_bias");
  return {.vocab_size = size_or(json["vocab_size"], 32000),
          .dim = dim,
          .layers = size_or(json["num_hidden_layers"], 32),
          .heads = heads,
          .kv_heads = kv_heads,
          .mlp_dim = size_or(json["intermediate_size"], 11008),
          .norm = NormKind::rmsnorm,
          .norm_eps = number_or(json["rms_norm_eps"], 1e-6F),
          .activation = Activation::swiglu,
          .position = Position::rope,
          .rope_base = rope_base(json),
          .max_seq_len = size_or(json["max_position_embeddings"], 2048),
          .bias = bias,
          .tie_embeddings = json["tie_word_embeddings"].flag()};
}

std::vector<Link> links_of(const TransformerConfig& c) {
  const int64_t kv = c.kv_width();
  const int64_t mlp = c.mlp_width();
  Links links{c, {.prefix = kPrefix, .linear_bias = c.bias}};
  links.table("embed_tokens", "tokens", c.vocab_size);
  for (int64_t i = 0; i < c.layers; ++i) {
    const std::string theirs = "layers." + std::to_string(i);
    const std::string ours = "blocks." + std::to_string(i);
    links.norm(theirs + ".input_layernorm", ours + ".norm1");
    links.linear(theirs + ".self_attn.q_proj", ours + ".attn.qkv", c.dim, c.dim);
    links.linear(theirs + ".self_attn.k_proj", ours + ".attn.qkv", c.dim, kv, c.dim);
    links.linear(theirs + ".self_attn.v_proj", ours + ".attn.qkv", c.dim, kv, c.dim + kv);
    links.linear(theirs + ".self_attn.o_proj", ours + ".attn.proj", c.dim, c.dim);
    links.norm(theirs + ".post_attention_layernorm", ours + ".norm2");
    links.linear(theirs + ".mlp.gate_proj", ours + ".mlp.up", c.dim, mlp);
    links.linear(theirs + ".mlp.up_proj", ours + ".mlp.up", c.dim, mlp, mlp);
    links.linear(theirs + ".mlp.down_proj", ours + ".mlp.down", mlp, c.dim);
  }
  links.norm("norm", "norm");
  return std::move(links).with_head();
}

Json write_config(const TransformerConfig& c) {
  const auto need = [](bool condition, const char* what) {
    require(condition, "export", "with rope a model is written as a Llama, which needs ", what);
  };
  need(c.causal, "model.causal: true");
  need(c.norm == NormKind::rmsnorm, "model.norm: rmsnorm");
  need(c.activation == Activation::swiglu, "model.activation: swiglu");
  need(!c.bias || c.tie_embeddings,
       "a head with no bias: model.bias: false, or model.tie_embeddings: true");

  return {{"architectures", {"LlamaForCausalLM"}},
          {"hidden_size", c.dim},
          {"num_hidden_layers", c.layers},
          {"num_attention_heads", c.heads},
          {"num_key_value_heads", c.kv_head_count()},
          {"intermediate_size", c.mlp_width()},
          {"max_position_embeddings", c.max_seq_len},
          {"rms_norm_eps", number(c.norm_eps)},
          {"rope_theta", number(c.rope_base)},
          {"hidden_act", "silu"},
          {"attention_bias", c.bias},
          {"mlp_bias", c.bias}};
}

}  // namespace

const Family kLlama{
    .model_type = "llama",
    .prefix = kPrefix,
    .read_config = read_config,
    .links = links_of,
    .exports = [](const TransformerConfig& c) { return c.position == Position::rope; },
    .write_config = write_config};

}  // namespace hs::hugging_face
