#include "halfstep/t5.h"
#include "models/shared/config_fields.h"
#include "models/shared/family.h"
#include "src/base/require.h"

namespace hs {
namespace {

/// transformers works out `dense_act_fn` and `is_gated_act`, but takes those that it is given.
Activation read_activation(const JsonInput& json) {
  constexpr std::string_view kGated = "gated-";
  const JsonInput both = json["feed_forward_proj"];
  const JsonInput function = json["dense_act_fn"];
  const std::string kind = both ? both.text() : "relu";
  if (!json["is_gated_act"].flag(kind.starts_with(kGated))) {
    return activation_or(function ? function : both, "relu");
  }
  const std::string gate = function ? function.text() : kind;
  if (gate == "gated-gelu" || gate == "gelu_new" || gate == "gated-gelu_new")
    return Activation::geglu;
  if (gate != "gated-silu" && gate != "silu")
    (function ? function : both).reject("which is not supported with a gate");
  return Activation::swiglu;
}

void name_half(NameMap& names, const std::string& half, bool is_gated) {
  const auto name = [&](const std::string& ours, char sublayer, const std::string& theirs) {
    names.layers[concatenate(half, ".blocks.#.", ours)] =
        concatenate(half, ".block.#.layer.", sublayer, '.', theirs);
  };
  const auto name_attention = [&](const std::string& ours, char sublayer,
                                  const std::string& theirs) {
    for (const char* part : {".q", ".k", ".v"}) name(ours + part, sublayer, theirs + part);
    name(ours + ".proj", sublayer, theirs + ".o");
  };
  const char last = half == "decoder" ? '2' : '1';
  names.layers[half + ".position_bias"] =
      half + ".block.0.layer.0.SelfAttention.relative_attention_bias";
  name("norm1", '0', "layer_norm");
  name_attention("attn", '0', "SelfAttention");
  name("cross.norm", '1', "layer_norm");
  name_attention("cross", '1', "EncDecAttention");
  name("norm2", last, "layer_norm");
  name("mlp.gate", last, "DenseReluDense.wi_0");
  name("mlp.up", last, is_gated ? "DenseReluDense.wi_1" : "DenseReluDense.wi");
  name("mlp.down", last, "DenseReluDense.wo");
  names.layers[half + ".norm"] = half + ".final_layer_norm";
}

class T5Family : public Family {
 public:
  explicit T5Family(const T5Config& config) : own(config) {}

  T5Config own;

 private:
  std::string model_type() const override { return "t5"; }
  ModelInputs inputs() const override {
    return {.kind = ModelKind::encoder_decoder, .start_token = own.start_token};
  }
  std::shared_ptr<Backbone> build(const Scope& scope, const TransformerConfig& c) const override {
    return std::make_shared<T5>(scope, c);
  }

  TransformerConfig read_config(const JsonInput& json) override;
  Json write_config(const TransformerConfig& c) const override;

  DropoutRates read_dropout(const JsonInput& json) const override {
    const float rate = rate_or(json["dropout_rate"], 0.1F);
    return {rate, rate, rate};
  }

  void fit_to_tensors(const JsonInput& json, const StoredShapes& stored,
                      TransformerConfig& c) const override {
    if (json["tie_word_embeddings"].flag(true) && !stored.contains("lm_head.weight"))
      c.tie_embeddings = true;
  }

  Json settings() const override {
    return {{"decoder_layers", own.decoder_layers},
            {"position_buckets", own.position_buckets},
            {"max_distance", own.max_distance},
            {"start_token", own.start_token},
            {"scale_head", own.scale_head}};
  }

  void read_settings(const JsonInput& json) override {
    own = {json["decoder_layers"].integer(), json["position_buckets"].integer(),
           json["max_distance"].integer(), json["start_token"].integer(),
           json["scale_head"].flag()};
  }

  NameMap names(const TransformerConfig& c) const override {
    NameMap map{{{"tokens", "shared"}, {"head", kTheirHead}}};
    name_half(map, "encoder", is_gated(c.activation));
    name_half(map, "decoder", is_gated(c.activation));
    return map;
  }

  /// The first T5s hold a position bias for cross-attention, which no release has ever used.
  bool is_spare(const std::string& name) const override {
    return name.ends_with(".EncDecAttention.relative_attention_bias.weight");
  }
};

TransformerConfig T5Family::read_config(const JsonInput& json) {
  require_flag(json["is_decoder"], false);
  const int64_t layers = size_or(json["num_layers"], 6);
  const int64_t heads = size_or(json["num_heads"], 8);
  const JsonInput bucket_count = json["relative_attention_num_buckets"];
  const int64_t buckets = bucket_count ? bucket_count.integer(4) : 32;
  const JsonInput distance = json["relative_attention_max_distance"];
  if (size_or(distance, 128) <= buckets / 2) distance.reject("but must be over ", buckets / 2);
  const JsonInput start = json["decoder_start_token_id"];
  // Version 5 of transformers says that every T5 is tied, and tells Flan-T5 by its unscaled head.
  const bool is_tied = json["tie_word_embeddings"].flag(true);
  const bool is_scaled = json["scale_decoder_outputs"].flag(is_tied);
  own = {.decoder_layers = size_or(json["num_decoder_layers"], layers),
         .position_buckets = buckets,
         .max_distance = size_or(distance, 128),
         .start_token = start ? start.integer() : 0,
         .scale_head = is_scaled};
  const int64_t dim = size_or(json["d_model"], 512);
  const int64_t head_dim = size_or(json["d_kv"], 64);
  return {.vocab_size = size_or(json["vocab_size"], 32128),
          .dim = dim,
          .layers = layers,
          .heads = heads,
          .kv_heads = heads,
          .mlp_dim = size_or(json["d_ff"], 2048),
          .norm = NormKind::rmsnorm,
          .norm_eps = number_or(json["layer_norm_epsilon"], 1e-6F),
          .activation = read_activation(json),
          .position = Position::none,
          .max_seq_len = size_or(json["n_positions"], 512),
          .causal = false,
          .bias = false,
          .tie_embeddings = is_tied && is_scaled,
          .head_dim = head_dim * heads == dim ? 0 : head_dim};
}

Json T5Family::write_config(const TransformerConfig& c) const {
  const char* gated = c.activation == Activation::geglu ? "gated-gelu" : "gated-silu";
  return {{"architectures", {"T5ForConditionalGeneration"}},
          {"is_encoder_decoder", true},
          {"d_model", c.dim},
          {"d_kv", c.head_width()},
          {"d_ff", c.mlp_width()},
          {"num_layers", c.layers},
          {"num_decoder_layers", own.decoder_layers},
          {"num_heads", c.heads},
          {"n_positions", c.max_seq_len},
          {"relative_attention_num_buckets", own.position_buckets},
          {"relative_attention_max_distance", own.max_distance},
          {"layer_norm_epsilon", number(c.norm_eps)},
          {"feed_forward_proj", is_gated(c.activation) ? gated : their_name_of(c.activation)},
          {"decoder_start_token_id", own.start_token},
          {"scale_decoder_outputs", own.scale_head}};
}

}  // namespace

T5Config t5_config_of(const TransformerConfig& config) {
  const auto* family = dynamic_cast<const T5Family*>(config.family.get());
  if (!family) refuse("T5", "the config's family must be T5");
  return family->own;
}

std::shared_ptr<const Family> t5_family(const T5Config& config) {
  return std::make_shared<T5Family>(config);
}

std::shared_ptr<Family> make_t5() { return std::make_shared<T5Family>(T5Config{}); }

}  // namespace hs
