#include "models/llama/llama.h"

#include "models/hugging_face/config_fields.h"
#include "models/llama/rope_config.h"
#include "src/base/require.h"

namespace hs::hugging_face {
namespace {

void need(bool condition, const char* what) {
  require(condition, "export", "with rope a model is written as a Llama, which needs ", what);
}

TransformerConfig read_config(const JsonInput& json) {
  TransformerConfig config = read_llama_config(json, {});
  config.bias = json["attention_bias"].flag();
  if (json["mlp_bias"].flag() != config.bias)
    json["mlp_bias"].reject("but must equal attention_bias");
  require_whole_window(json["sliding_window"], config);
  return config;
}

Json write_config(const TransformerConfig& c) {
  Json json = write_llama_config(c, "LlamaForCausalLM");
  need(!c.bias || c.tie_embeddings,
       "a head with no bias: model.bias: false, or model.tie_embeddings: true");
  need(c.dim % c.heads == 0, "model.heads to divide model.dim");
  json.update({{"attention_bias", c.bias}, {"mlp_bias", c.bias}});
  return json;
}

}  // namespace

TransformerConfig read_llama_config(const JsonInput& json, const LlamaDefaults& defaults) {
  const int64_t dim = size_or(json["hidden_size"], 4096);
  const int64_t heads = size_or(json["num_attention_heads"], 32);
  const int64_t kv_heads = size_or(json["num_key_value_heads"], heads);
  const int64_t head_dim = size_or(json["head_dim"], defaults.head_dim);
  if (head_dim == 0) require_divisor(json["num_attention_heads"], heads, dim);
  require_divisor(json["num_key_value_heads"], kv_heads, heads);
  const JsonInput activation = json["hidden_act"];
  if (activation && activation.text() != "silu") activation.reject("but only silu is supported");
  TransformerConfig config{
      .vocab_size = size_or(json["vocab_size"], defaults.vocab_size),
      .dim = dim,
      .layers = size_or(json["num_hidden_layers"], 32),
      .heads = heads,
      .kv_heads = kv_heads,
      .mlp_dim = size_or(json["intermediate_size"], defaults.mlp_dim),
      .norm = NormKind::rmsnorm,
      .norm_eps = number_or(json["rms_norm_eps"], 1e-6F),
      .activation = Activation::swiglu,
      .position = Position::rope,
      .max_seq_len = size_or(json["max_position_embeddings"], defaults.max_seq_len),
      .bias = false,
      .tie_embeddings = json["tie_word_embeddings"].flag(),
      .head_dim = head_dim * heads == dim ? 0 : head_dim};
  read_rope(json, config);
  return config;
}

std::vector<Link> llama_links(const TransformerConfig& c) {
  const int64_t queries = c.query_width();
  const int64_t kv = c.kv_width();
  const int64_t mlp = c.mlp_width();
  Links links{c, {.prefix = kLlamaPrefix, .linear_bias = c.bias}};
  links.table("embed_tokens", "tokens", c.vocab_size);
  for (int64_t i = 0; i < c.layers; ++i) {
    const std::string theirs = "layers." + std::to_string(i);
    const std::string ours = "blocks." + std::to_string(i);
    const auto part_of_qkv = [&](const std::string& name, int64_t rows, int64_t first_row) {
      links.linear(theirs + name, ours + ".attn.qkv", c.dim, rows, first_row);
      if (c.qkv_bias && !c.bias) links.bias(theirs + name, ours + ".attn.qkv", rows, first_row);
    };
    links.norm(theirs + ".input_layernorm", ours + ".norm1");
    part_of_qkv(".self_attn.q_proj", queries, 0);
    part_of_qkv(".self_attn.k_proj", kv, queries);
    part_of_qkv(".self_attn.v_proj", kv, queries + kv);
    if (c.qk_norm) {
      links.head_norm(theirs + ".self_attn.q_norm", ours + ".attn.q_norm");
      links.head_norm(theirs + ".self_attn.k_norm", ours + ".attn.k_norm");
    }
    links.linear(theirs + ".self_attn.o_proj", ours + ".attn.proj", queries, c.dim);
    links.norm(theirs + ".post_attention_layernorm", ours + ".norm2");
    links.linear(theirs + ".mlp.gate_proj", ours + ".mlp.up", c.dim, mlp);
    links.linear(theirs + ".mlp.up_proj", ours + ".mlp.up", c.dim, mlp, mlp);
    links.linear(theirs + ".mlp.down_proj", ours + ".mlp.down", mlp, c.dim);
  }
  links.norm("norm", "norm");
  return std::move(links).with_head();
}

Json write_llama_config(const TransformerConfig& c, const char* architecture) {
  need(c.causal, "model.causal: true");
  need(c.norm == NormKind::rmsnorm, "model.norm: rmsnorm");
  need(c.activation == Activation::swiglu, "model.activation: swiglu");
  Json json{{"architectures", {architecture}},
            {"hidden_size", c.dim},
            {"num_hidden_layers", c.layers},
            {"num_attention_heads", c.heads},
            {"num_key_value_heads", c.kv_head_count()},
            {"head_dim", c.head_width()},
            {"intermediate_size", c.mlp_width()},
            {"max_position_embeddings", c.max_seq_len},
            {"rms_norm_eps", number(c.norm_eps)},
            {"hidden_act", "silu"}};
  json.update(write_rope(c));
  return json;
}

const Family kLlama{
    .model_type = "llama",
    .prefix = kLlamaPrefix,
    .read_config = read_config,
    .links = llama_links,
    .exports = [](const TransformerConfig& c) { return c.position == Position::rope; },
    .write_config = write_config};

}  // namespace hs::hugging_face
