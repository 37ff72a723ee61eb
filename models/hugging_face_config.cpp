// Reads a config.json. An absent key has the default that transformers gives it.
#include "models/hugging_face.h"
#include "src/io/json_input.h"
#include "src/io/model_shape.h"

namespace hs::hugging_face {
namespace {

constexpr const char* kUnsupported = "which is not supported";

int64_t size_or(const JsonInput& json, int64_t absent) { return json ? json.integer(1) : absent; }

float number_or(const JsonInput& json, float absent) {
  return json ? json.positive_number() : absent;
}

void require_flag(const JsonInput& json, bool supported) {
  if (json.flag(supported) != supported) json.reject(kUnsupported);
}

void require_divisor(const JsonInput& json, int64_t divisor, int64_t of) {
  if (of % divisor != 0) json.reject("but must divide " + std::to_string(of));
}

Activation gpt2_activation(const JsonInput& json) {
  const std::string name = json ? json.text() : "gelu_new";
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") {
    return Activation::gelu_tanh;
  }
  if (name == "gelu") return Activation::gelu;
  if (name != "relu") json.reject(kUnsupported);
  return Activation::relu;
}

TransformerConfig gpt2_config(const JsonInput& json) {
  require_flag(json["scale_attn_weights"], true);
  require_flag(json["scale_attn_by_inverse_layer_idx"], false);
  require_flag(json["add_cross_attention"], false);
  const int64_t dim = size_or(json["n_embd"], 768);
  const int64_t heads = size_or(json["n_head"], 12);
  require_divisor(json["n_head"], heads, dim);
  return {.vocab_size = size_or(json["vocab_size"], 50257),
          .dim = dim,
          .layers = size_or(json["n_layer"], 12),
          .heads = heads,
          .kv_heads = heads,
          .mlp_dim = size_or(json["n_inner"], 4 * dim),
          .norm_eps = number_or(json["layer_norm_epsilon"], 1e-5F),
          .activation = gpt2_activation(json["activation_function"]),
          .max_seq_len = size_or(json["n_positions"], 1024),
          .tie_embeddings = json["tie_word_embeddings"].flag(true)};
}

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

TransformerConfig llama_config(const JsonInput& json) {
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

}  // namespace

TransformerConfig read_config(const std::filesystem::path& folder) {
  const JsonInput json = JsonInput::read(folder / kConfigFile);
  if (json["quantization_config"]) json["quantization_config"].reject(kUnsupported);
  const std::string& type = json["model_type"].text();
  if (type != "gpt2" && type != "llama") {
    json["model_type"].reject("but only gpt2 and llama are supported");
  }
  const TransformerConfig config = type == "gpt2" ? gpt2_config(json) : llama_config(json);
  check_shape(config, folder / kConfigFile);
  return config;
}

}  // namespace hs::hugging_face
