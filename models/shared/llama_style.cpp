#include "models/shared/llama_style.h"

#include "models/shared/config_fields.h"
#include "src/base/require.h"

namespace hs {
namespace {

void llama_needs(bool condition, const char* what) {
  require(condition, "export", "with rope a model is written as a Llama, which needs ", what);
}

}  // namespace

DropoutRates LlamaStyle::read_dropout(const JsonInput& json) const {
  return {.attention = rate_or(json["attention_dropout"], 0)};
}

NameMap LlamaStyle::names(const TransformerConfig& /*config*/) const {
  return {{{"tokens", "model.embed_tokens"},
           {"blocks.#.norm1", "model.layers.#.input_layernorm"},
           {"blocks.#.attn.q", "model.layers.#.self_attn.q_proj"},
           {"blocks.#.attn.k", "model.layers.#.self_attn.k_proj"},
           {"blocks.#.attn.v", "model.layers.#.self_attn.v_proj"},
           {"blocks.#.attn.q_norm", "model.layers.#.self_attn.q_norm"},
           {"blocks.#.attn.k_norm", "model.layers.#.self_attn.k_norm"},
           {"blocks.#.attn.proj", "model.layers.#.self_attn.o_proj"},
           {"blocks.#.norm2", "model.layers.#.post_attention_layernorm"},
           {"blocks.#.mlp.gate", "model.layers.#.mlp.gate_proj"},
           {"blocks.#.mlp.up", "model.layers.#.mlp.up_proj"},
           {"blocks.#.mlp.down", "model.layers.#.mlp.down_proj"},
           {"norm", "model.norm"},
           {"head", kTheirHead},
           {kClassifier, kTheirClassifier}}};
}

ModelInputs LlamaStyle::inputs() const {
  const bool has_longrope = own_rope_ && own_rope_->scaling.kind == RopeScaling::Kind::longrope;
  return {.short_length = has_longrope ? own_rope_->scaling.original_length : 0};
}

BlockOptions LlamaStyle::options_of(const TransformerConfig& c, int64_t layer) const {
  BlockOptions options = block_options(c);
  options.attention.attention.window = windows.of(layer);
  if (own_rope_) options.attention.rope = own_rope_->options(c.head_width());
  return options;
}

Json LlamaStyle::settings() const {
  Json json = Json::object();
  if (own_rope_) json["rope"] = write_rope(*own_rope_, 1);
  if (windows.any()) json["windows"] = windows.to_json();
  return json;
}

void LlamaStyle::read_settings(const JsonInput& json) {
  if (json["rope"]) own_rope_ = read_rope(json["rope"], RopeConfig{}.base, 1);
  if (json["windows"]) windows = Windows{json["windows"]};
}

void LlamaStyle::set_rope(const RopeConfig& rope, TransformerConfig& config) {
  config.rope_base = rope.base;
  if (rope.fits_our_keys()) {
    config.rope_scaling = rope.scaling;
  } else {
    own_rope_ = rope;
  }
}

RopeConfig LlamaStyle::rope_of(const TransformerConfig& c) const {
  return own_rope_.value_or(RopeConfig{c.rope_base, c.rope_scaling});
}

TransformerConfig LlamaStyle::read_llama_sizes(const JsonInput& json,
                                               const LlamaDefaults& defaults) {
  constexpr const char* kKvHeads = "num_key_value_heads";
  const int64_t dim = size_or(json["hidden_size"], defaults.dim);
  const int64_t heads = size_or(json["num_attention_heads"], defaults.heads);
  const int64_t kv_heads = size_or(
      json[kKvHeads], json.has(kKvHeads) || defaults.kv_heads == 0 ? heads : defaults.kv_heads);
  const int64_t head_dim = size_or(json["head_dim"], defaults.head_dim);
  if (head_dim == 0) require_divisor(json["num_attention_heads"], heads, dim);
  require_divisor(json[kKvHeads], kv_heads, heads);
  return {.vocab_size = size_or(json["vocab_size"], defaults.vocab_size),
          .dim = dim,
          .layers = size_or(json["num_hidden_layers"], defaults.layers),
          .heads = heads,
          .kv_heads = kv_heads,
          .mlp_dim = size_or(json["intermediate_size"], defaults.mlp_dim),
          .norm = NormKind::rmsnorm,
          .norm_eps = number_or(json["rms_norm_eps"], defaults.norm_eps),
          .activation = Activation::swiglu,
          .position = Position::rope,
          .rope_base = defaults.rope_base,
          .max_seq_len = size_or(json["max_position_embeddings"], defaults.max_seq_len),
          .bias = false,
          .tie_embeddings = json["tie_word_embeddings"].flag(defaults.tie_embeddings),
          .head_dim = head_dim * heads == dim ? 0 : head_dim};
}

TransformerConfig LlamaStyle::read_llama_keys(const JsonInput& json,
                                              const LlamaDefaults& defaults) {
  const JsonInput activation = json["hidden_act"];
  if (activation && activation.text() != "silu") activation.reject("but only silu is supported");
  TransformerConfig config = read_llama_sizes(json, defaults);
  const RopeConfig rope =
      read_rope(json, defaults.rope_base, config.max_seq_len, defaults.original_length);
  if (rope.share != 1 && !defaults.has_partial_rope) {
    const JsonInput share = json["partial_rotary_factor"];
    (share ? share : json["rope_parameters"]["partial_rotary_factor"]).reject(kUnsupported);
  }
  set_rope(rope, config);
  return config;
}

Json LlamaStyle::write_llama_sizes(const TransformerConfig& c, const std::string& classes) {
  llama_needs(c.causal, "model.causal: true");
  llama_needs(c.norm == NormKind::rmsnorm, "model.norm: rmsnorm");
  return {{"architectures", {classes + (c.labels > 0 ? kClassifies : "ForCausalLM")}},
          {"hidden_size", c.dim},
          {"num_hidden_layers", c.layers},
          {"num_attention_heads", c.heads},
          {"num_key_value_heads", c.kv_head_count()},
          {"head_dim", c.head_width()},
          {"intermediate_size", c.mlp_width()},
          {"max_position_embeddings", c.max_seq_len},
          {"rms_norm_eps", number(c.norm_eps)}};
}

Json LlamaStyle::write_llama_keys(const TransformerConfig& c, const std::string& classes) const {
  Json json = write_llama_sizes(c, classes);
  llama_needs(c.activation == Activation::swiglu, "model.activation: swiglu");
  json["hidden_act"] = "silu";
  json.update(write_rope(rope_of(c), c.max_seq_len));
  return json;
}

TransformerConfig LlamaStyle::read_with_biases(const JsonInput& json,
                                               const LlamaDefaults& defaults) {
  TransformerConfig config = read_llama_keys(json, defaults);
  config.bias = json["attention_bias"].flag();
  if (json["mlp_bias"].flag() != config.bias)
    json["mlp_bias"].reject("but must equal attention_bias");
  return config;
}

Json LlamaStyle::write_with_biases(const TransformerConfig& c, const std::string& classes) const {
  Json json = write_llama_keys(c, classes);
  llama_needs(!c.bias || c.tie_embeddings || c.labels > 0,
              "a head with no bias: model.bias: false, or model.tie_embeddings: true");
  llama_needs(c.dim % c.heads == 0, "model.heads to divide model.dim");
  json.update({{"attention_bias", c.bias}, {"mlp_bias", c.bias}});
  return json;
}

}  // namespace hs
