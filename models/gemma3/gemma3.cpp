// Gemma 3's text models: a norm on each side of each branch, gains that are stored less one, and
// layers with a window and a RoPE of their own between those that see everything.
#include <cmath>

#include "models/shared/config_fields.h"
#include "models/shared/llama_style.h"

namespace hs {
namespace {

constexpr const char* kQueryScalar = "query_pre_attn_scalar";
constexpr const char* kLocalBase = "rope_local_base_freq";
constexpr const char* kGemmaActivation = "gelu_pytorch_tanh";

class GemmaBlock {
 public:
  GemmaBlock(const Scope& scope, const BlockOptions& options)
      : layers_(scope, options),
        after_attention_(scope, "attn_norm", options.width, of_a_branch(scope, options.norm)),
        after_mlp_(scope, "mlp_norm", options.width, of_a_branch(scope, options.norm)) {}

  BlockState operator()(const BlockState& state, const AttentionInputs& inputs) const {
    Residual x = layers_.norm1(state[0], state[1], layers_.dropout);
    x = layers_.norm2(x.sum, after_attention_(layers_.attention(x.normalized, inputs)),
                      layers_.dropout);
    const Tensor last_branch = after_mlp_(layers_.mlp(x.normalized));
    return {x.sum, last_branch};
  }

 private:
  /// These gains can take a branch past the range of fp16.
  static FusedNormOptions of_a_branch(const Scope& scope, FusedNormOptions options) {
    options.feeds_matmul = scope.parameters().amp().dtype() != DType::fp16;
    return options;
  }

  PreNormBlock layers_;
  FusedRMSNorm after_attention_;
  FusedRMSNorm after_mlp_;
};

class Gemma3 : public LlamaStyle {
  std::string model_type() const override { return "gemma3_text"; }
  float embedding_scale(const TransformerConfig& c) const override {
    return std::sqrt(static_cast<float>(c.dim));
  }

  BlockOptions options_of(const TransformerConfig& c, int64_t layer) const override {
    BlockOptions options = LlamaStyle::options_of(c, layer);
    options.norm.zero_centered = true;
    options.attention.zero_centered_qk_norm = true;
    options.attention.attention.scale = 1 / std::sqrt(static_cast<float>(query_scalar_));
    if (windows.of(layer) > 0) options.attention.rope = {.base = local_base_};
    return options;
  }

  Block make_block(const Scope& scope, const TransformerConfig& c, int64_t layer) const override {
    return GemmaBlock{scope, options_of(c, layer)};
  }

  NameMap names(const TransformerConfig& c) const override {
    NameMap map = LlamaStyle::names(c);
    map.layers["blocks.#.attn_norm"] = "model.layers.#.post_attention_layernorm";
    map.layers["blocks.#.norm2"] = "model.layers.#.pre_feedforward_layernorm";
    map.layers["blocks.#.mlp_norm"] = "model.layers.#.post_feedforward_layernorm";
    return map;
  }

  TransformerConfig read_config(const JsonInput& json) override {
    require_flag(json["attention_bias"], false);
    for (const char* key :
         {"use_bidirectional_attention", "final_logit_softcapping", "attn_logit_softcapping"}) {
      if (json[key].is_set()) json[key].reject(kUnsupported);
    }
    const JsonInput activation = json["hidden_activation"];
    if (activation_or(activation, kGemmaActivation) != Activation::gelu_tanh)
      activation.reject(kUnsupported);
    TransformerConfig config = read_llama_sizes(json, {.vocab_size = 262208,
                                                       .dim = 2304,
                                                       .layers = 26,
                                                       .heads = 8,
                                                       .kv_heads = 4,
                                                       .head_dim = 256,
                                                       .mlp_dim = 9216,
                                                       .max_seq_len = 131072,
                                                       .tie_embeddings = true});
    config.activation = Activation::geglu;
    config.qk_norm = true;
    read_attention(json, config);
    return config;
  }

  void read_attention(const JsonInput& json, TransformerConfig& config) {
    const int64_t length = config.max_seq_len;
    set_rope(read_rope_of_type(json, "full_attention", "rope_theta", 1e6F, length, true), config);
    const RopeConfig local =
        read_rope_of_type(json, "sliding_attention", kLocalBase, 1e4F, length, false);
    if (local.scaling.kind != RopeScaling::Kind::none)
      json["rope_parameters"]["sliding_attention"].reject("but these layers take no scaling");
    local_base_ = local.base;
    query_scalar_ = size_or(json[kQueryScalar], 256);
    const int64_t period = size_or(json["sliding_window_pattern"], 6);
    const int64_t size = window_in(json, 4096);
    if (size == 0) json["sliding_window"].reject("but Gemma 3 needs one");
    windows = {json, size, config.layers, [&](int64_t layer) { return (layer + 1) % period != 0; }};
  }

  Json write_config(const TransformerConfig& c) const override {
    Json json = write_llama_sizes(c, c.labels > 0 ? "Gemma3Text" : "Gemma3");
    json.update({{"hidden_activation", kGemmaActivation},
                 {kQueryScalar, query_scalar_},
                 {kLocalBase, number(local_base_)}});
    json.update(write_rope(rope_of(c), c.max_seq_len));
    json.update(windows.to_json());
    return json;
  }

  Json settings() const override {
    Json json = LlamaStyle::settings();
    json.update({{"windows", windows.to_json()},
                 {kQueryScalar, query_scalar_},
                 {kLocalBase, number(local_base_)}});
    return json;
  }

  void read_settings(const JsonInput& json) override {
    LlamaStyle::read_settings(json);
    query_scalar_ = json[kQueryScalar].integer(1);
    local_base_ = json[kLocalBase].positive_number();
  }

  /// The scores are divided by its root, which need not be that of the head size.
  int64_t query_scalar_ = 0;
  float local_base_ = 0;
};

}  // namespace

std::shared_ptr<Family> make_gemma3() { return std::make_shared<Gemma3>(); }

}  // namespace hs
