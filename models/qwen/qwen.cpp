#include "models/qwen/qwen.h"

#include "models/hugging_face/config_fields.h"
#include "models/llama/llama.h"
#include "src/base/require.h"

namespace hs::hugging_face {
namespace {

bool has_sliding_layers(const JsonInput& json, int64_t layers) {
  const JsonInput types = json["layer_types"];
  if (!types) {
    const JsonInput first = json["max_window_layers"];
    return (first ? first.integer() : 28) < layers;
  }
  bool slides = false;
  for (const JsonInput& type : types.items()) {
    slides |= type.text() == "sliding_attention";
    if (type.text() != "sliding_attention" && type.text() != "full_attention")
      type.reject(kUnsupported);
  }
  return slides;
}

TransformerConfig read_qwen(const JsonInput& json, int64_t default_head_dim) {
  const TransformerConfig config = read_llama_config(
      json,
      {.vocab_size = 151936, .mlp_dim = 22016, .max_seq_len = 32768, .head_dim = default_head_dim});
  if (has_sliding_layers(json, config.layers) && json["use_sliding_window"].flag()) {
    if (!json["sliding_window"]) json["use_sliding_window"].reject(kUnsupported);
    require_whole_window(json["sliding_window"], config);
  }
  return config;
}

TransformerConfig read_qwen2(const JsonInput& json) {
  TransformerConfig config = read_qwen(json, 0);
  config.qkv_bias = true;
  return config;
}

TransformerConfig read_qwen3(const JsonInput& json) {
  require_flag(json["attention_bias"], false);
  TransformerConfig config = read_qwen(json, 128);
  config.qk_norm = true;
  return config;
}

Json write_qwen3(const TransformerConfig& c) {
  require(!c.bias && !c.qkv_bias, "export", "with model.qk_norm a model is written as a Qwen3, ",
          "which needs model.bias and model.qkv_bias to be false");
  return write_llama_config(c, "Qwen3ForCausalLM");
}

}  // namespace

const Family kQwen2{
    .model_type = "qwen2",
    .prefix = kLlamaPrefix,
    .read_config = read_qwen2,
    .links = llama_links,
    .exports =
        [](const TransformerConfig& c) {
          return c.position == Position::rope && c.qkv_bias && !c.bias;
        },
    .write_config =
        [](const TransformerConfig& c) { return write_llama_config(c, "Qwen2ForCausalLM"); }};

const Family kQwen3{
    .model_type = "qwen3",
    .prefix = kLlamaPrefix,
    .read_config = read_qwen3,
    .links = llama_links,
    .exports = [](const TransformerConfig& c) { return c.position == Position::rope && c.qk_norm; },
    .write_config = write_qwen3};

}  // namespace hs::hugging_face
