// Granite: a Llama with a multiplier each for its embeddings, scores, branches and logits.
#include "models/shared/config_fields.h"
#include "models/shared/llama_style.h"
#include "src/base/require.h"

namespace hs {
namespace {

struct GraniteConfig {
  float embedding_multiplier = 1;
  /// In place of 1 / sqrt(head size).
  float attention_multiplier = 1;
  float residual_multiplier = 1;
  /// What the logits are divided by.
  float logits_scaling = 1;
};

struct GraniteBlock {
  BlockState operator()(const BlockState& state, const AttentionInputs& inputs) const {
    const auto& [norm1, attention, cross, norm2, mlp, dropout] = layers;
    Residual x = norm1(state[0], state[1], dropout);
    x = norm2(x.sum, scale(attention(x.normalized, inputs), residual_multiplier), dropout);
    const Tensor last_branch = scale(mlp(x.normalized), residual_multiplier);
    return {x.sum, last_branch};
  }

  PreNormBlock layers;
  float residual_multiplier;
};

class Granite : public LlamaStyle {
  std::string model_type() const override { return "granite"; }

  float embedding_scale(const TransformerConfig& /*config*/) const override {
    return own_.embedding_multiplier;
  }
  float logit_scale() const override { return 1 / own_.logits_scaling; }

  Block make_block(const Scope& scope, const TransformerConfig& c, int64_t layer) const override {
    BlockOptions options = options_of(c, layer);
    options.attention.attention.scale = own_.attention_multiplier;
    return GraniteBlock{{scope, options}, own_.residual_multiplier};
  }

  TransformerConfig read_config(const JsonInput& json) override {
    read_multipliers(json);
    return read_with_biases(json, {});
  }

  Json write_config(const TransformerConfig& c) const override {
    require(c.labels == 0, "export", "transformers has no Granite with a head for labels");
    Json json = write_with_biases(c, "Granite");
    json.update(multipliers());
    return json;
  }

  Json settings() const override {
    Json json = LlamaStyle::settings();
    json.update(multipliers());
    return json;
  }

  void read_settings(const JsonInput& json) override {
    LlamaStyle::read_settings(json);
    read_multipliers(json);
  }

  Json multipliers() const {
    return {{"embedding_multiplier", number(own_.embedding_multiplier)},
            {"attention_multiplier", number(own_.attention_multiplier)},
            {"residual_multiplier", number(own_.residual_multiplier)},
            {"logits_scaling", number(own_.logits_scaling)}};
  }

  void read_multipliers(const JsonInput& json) {
    own_ = {number_or(json["embedding_multiplier"], 1), number_or(json["attention_multiplier"], 1),
            number_or(json["residual_multiplier"], 1), number_or(json["logits_scaling"], 1)};
  }

  GraniteConfig own_;
};

}  // namespace

std::shared_ptr<Family> make_granite() { return std::make_shared<Granite>(); }

}  // namespace hs
