#include "models/modernbert/modernbert.h"
#include "models/shared/config_fields.h"
#include "models/shared/family.h"
#include "models/shared/rope_config.h"

namespace hs {
namespace {

constexpr const char* kLocalTheta = "local_rope_theta";

float rope_base_in(const JsonInput& json, const char* type, const char* older_key, float absent) {
  const RopeConfig rope = read_rope_of_type(json, type, older_key, absent, 1, true);
  if (rope.scaling.kind != RopeScaling::Kind::none) {
    json[json["rope_scaling"] ? "rope_scaling" : "rope_parameters"].reject(
        "but a ModernBERT with a scaled RoPE is not built");
  }
  return rope.base;
}

class ModernBertFamily : public Family {
  std::string model_type() const override { return "modernbert"; }
  ModelInputs inputs() const override { return {ModelKind::encoder}; }
  std::shared_ptr<Backbone> build(const Scope& scope, const TransformerConfig& c) const override {
    return std::make_shared<ModernBert>(scope, c, own_);
  }

  TransformerConfig read_config(const JsonInput& json) override {
    for (const char* key : {"hidden_activation", "classifier_activation"}) {
      if (activation_or(json[key], "gelu") != Activation::gelu) json[key].reject(kUnsupported);
    }
    const int64_t dim = size_or(json["hidden_size"], 768);
    const int64_t heads = size_or(json["num_attention_heads"], 12);
    require_divisor(json["num_attention_heads"], heads, dim);
    const int64_t layers = size_or(json["num_hidden_layers"], 22);
    const int64_t period = size_or(json["global_attn_every_n_layers"], 3);
    const int64_t each_side =
        size_or(json["sliding_window"], size_or(json["local_attention"], 128) / 2);
    own_.windows = {json, each_side + 1, layers,
                    [&](int64_t layer) { return layer % period != 0; }};
    read_shared_keys(json);
    return {.vocab_size = size_or(json["vocab_size"], 50368),
            .dim = dim,
            .layers = layers,
            .heads = heads,
            .kv_heads = heads,
            .mlp_dim = size_or(json["intermediate_size"], 1152),
            .norm_eps = number_or(json["norm_eps"], 1e-5F),
            .activation = Activation::geglu_erf,
            .position = Position::rope,
            .rope_base = rope_base_in(json, "full_attention", "global_rope_theta", 160000),
            .max_seq_len = size_or(json["max_position_embeddings"], 8192),
            .causal = false,
            .bias = false,
            .tie_embeddings = true};
  }

  DropoutRates read_dropout(const JsonInput& json) const override {
    return {rate_or(json["embedding_dropout"], 0), rate_or(json["attention_dropout"], 0),
            rate_or(json["mlp_dropout"], 0), rate_or(json["classifier_dropout"], 0)};
  }

  Json write_config(const TransformerConfig& c) const override {
    Json json{{"architectures", {concatenate("ModernBert", encoder_class_of(c))}},
              {"hidden_size", c.dim},
              {"num_hidden_layers", c.layers},
              {"num_attention_heads", c.heads},
              {"intermediate_size", c.mlp_width()},
              {"max_position_embeddings", c.max_seq_len},
              {"norm_eps", number(c.norm_eps)},
              {"global_rope_theta", number(c.rope_base)},
              {"layer_types", own_.windows.layer_types()}};
    if (own_.windows.any()) json["local_attention"] = 2 * (own_.windows.size() - 1);
    json.update(shared_keys());
    return json;
  }

  /// Those that config.json and a checkpoint spell alike.
  Json shared_keys() const {
    return {{kLocalTheta, number(own_.local_rope_base)},
            {"attention_bias", own_.attention_bias},
            {"mlp_bias", own_.mlp_bias},
            {"norm_bias", own_.norm_bias},
            {"classifier_bias", own_.classifier_bias},
            {"classifier_pooling", own_.pools_mean ? "mean" : "cls"}};
  }

  void read_shared_keys(const JsonInput& json) {
    own_.local_rope_base = rope_base_in(json, "sliding_attention", kLocalTheta, 10000);
    own_.attention_bias = json["attention_bias"].flag();
    own_.mlp_bias = json["mlp_bias"].flag();
    own_.norm_bias = json["norm_bias"].flag();
    own_.classifier_bias = json["classifier_bias"].flag();
    const JsonInput pooling = json["classifier_pooling"];
    own_.pools_mean = pooling && pooling.text() == "mean";
    if (pooling && !own_.pools_mean && pooling.text() != "cls") pooling.reject(kUnsupported);
  }

  Json settings() const override {
    return {{"windows", own_.windows.to_json()}, {"modernbert", shared_keys()}};
  }

  void read_settings(const JsonInput& json) override {
    own_.windows = Windows{json["windows"]};
    read_shared_keys(json["modernbert"]);
  }

  NameMap names(const TransformerConfig& /*config*/) const override {
    return {{{"tokens", "model.embeddings.tok_embeddings"},
             {"token_norm", "model.embeddings.norm"},
             {"blocks.#.norm1", "model.layers.#.attn_norm"},
             {"blocks.#.attn.qkv", "model.layers.#.attn.Wqkv"},
             {"blocks.#.attn.proj", "model.layers.#.attn.Wo"},
             {"blocks.#.norm2", "model.layers.#.mlp_norm"},
             {"blocks.#.mlp.gate_up", "model.layers.#.mlp.Wi"},
             {"blocks.#.mlp.down", "model.layers.#.mlp.Wo"},
             {"norm", "model.final_norm"},
             {"pooler", "head.dense"},
             {"pooler_norm", "head.norm"},
             {kClassifier, "classifier"}}};
  }

  std::string whole_name(std::string name) const override {
    const bool is_of_body = name.starts_with("embeddings.") || name.starts_with("layers.") ||
                            name.starts_with("final_norm.");
    return is_of_body ? "model." + name : name;
  }

  bool is_spare(const std::string& name) const override { return !name.starts_with("model."); }

  ModernBertConfig own_;
};

}  // namespace

std::shared_ptr<Family> make_modernbert() { return std::make_shared<ModernBertFamily>(); }

}  // namespace hs
