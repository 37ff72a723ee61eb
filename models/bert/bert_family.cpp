#include <algorithm>

#include "halfstep/bert.h"
#include "models/shared/config_fields.h"
#include "models/shared/family.h"
#include "src/base/require.h"

namespace hs {
namespace {

using enum BertConfig::Variant;

/// The keys of config.json, and the names of a block and its layers.
struct BodyNames {
  const char *dim, *layers, *heads, *mlp_dim, *activation;
  const char *block, *q, *k, *v, *proj, *norm1, *up, *down, *norm2;
};

// clang-format off
constexpr BodyNames kBertBody{
    "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act",
    "encoder.layer.", "attention.self.query", "attention.self.key", "attention.self.value",
    "attention.output.dense", "attention.output.LayerNorm",
    "intermediate.dense", "output.dense", "output.LayerNorm"};
constexpr BodyNames kDistilBertBody{
    "dim", "n_layers", "n_heads", "hidden_dim", "activation",
    "transformer.layer.", "attention.q_lin", "attention.k_lin", "attention.v_lin",
    "attention.out_lin", "sa_layer_norm",
    "ffn.lin1", "ffn.lin2", "output_layer_norm"};
// clang-format on

struct Spelling {
  const char* model_type;
  const char* prefix;
  /// What the names of transformers' classes start with.
  const char* classes;
  const BodyNames* body;
  const char* pooler;
  const char* classifier;
};

constexpr Spelling spelling_of(BertConfig::Variant variant) {
  if (variant == bert) {
    return {"bert", "bert.", "Bert", &kBertBody, "bert.pooler.dense", "classifier"};
  }
  if (variant == distilbert) {
    return {"distilbert",     "distilbert.",    "DistilBert",
            &kDistilBertBody, "pre_classifier", "classifier"};
  }
  return {variant == roberta ? "roberta" : "xlm-roberta",
          "roberta.",
          variant == roberta ? "Roberta" : "XLMRoberta",
          &kBertBody,
          "classifier.dense",
          "classifier.out_proj"};
}

class BertFamily : public Family {
 public:
  explicit BertFamily(const BertConfig& config) : own(config) {}

  BertConfig own;

 private:
  Spelling spelling() const { return spelling_of(own.variant); }
  /// RoBERTa counts its positions from one past its padding token's id.
  bool counts_from_padding() const { return own.variant == roberta || own.variant == xlm_roberta; }

  std::string model_type() const override { return spelling().model_type; }
  ModelInputs inputs() const override {
    return {ModelKind::encoder, own.token_types, own.first_position};
  }
  std::shared_ptr<Backbone> build(const Scope& scope, const TransformerConfig& c) const override {
    return std::make_shared<Bert>(scope, c);
  }

  TransformerConfig read_config(const JsonInput& json) override;
  DropoutRates read_dropout(const JsonInput& json) const override;
  Json write_config(const TransformerConfig& c) const override;
  NameMap names(const TransformerConfig& config) const override;
  std::string whole_name(std::string name) const override;

  Json settings() const override {
    return {{"token_types", own.token_types}, {"first_position", own.first_position}};
  }

  void read_settings(const JsonInput& json) override {
    own = {own.variant, json["token_types"].integer(), json["first_position"].integer()};
  }

  bool is_spare(const std::string& name) const override {
    return name.find(".embeddings.") == std::string::npos &&
           name.find(".layer.") == std::string::npos;
  }
};

TransformerConfig BertFamily::read_config(const JsonInput& json) {
  require_flag(json["is_decoder"], false);
  require_flag(json["add_cross_attention"], false);
  const JsonInput position = json["position_embedding_type"];
  if (position && position.text() != "absolute") position.reject(kUnsupported);

  const bool is_distilled = own.variant == distilbert;
  const BodyNames& keys = *spelling().body;
  const int64_t dim = size_or(json[keys.dim], 768);
  const int64_t heads = size_or(json[keys.heads], 12);
  require_divisor(json[keys.heads], heads, dim);
  own.token_types = is_distilled ? 0 : size_or(json["type_vocab_size"], 2);
  if (counts_from_padding()) {
    own.first_position = 1 + (json["pad_token_id"] ? json["pad_token_id"].integer() : 1);
  }
  const JsonInput rows = json["max_position_embeddings"];
  const int64_t positions = size_or(rows, 512) - own.first_position;
  if (positions < 1) rows.reject("but positions start at ", own.first_position);
  return {.vocab_size = size_or(json["vocab_size"], own.variant == roberta ? 50265 : 30522),
          .dim = dim,
          .layers = size_or(json[keys.layers], is_distilled ? 6 : 12),
          .heads = heads,
          .kv_heads = heads,
          .mlp_dim = size_or(json[keys.mlp_dim], 3072),
          .norm_eps = is_distilled ? 1e-12F : number_or(json["layer_norm_eps"], 1e-12F),
          .activation = activation_or(json[keys.activation], "gelu"),
          .max_seq_len = positions,
          .causal = false,
          .tie_embeddings = true};
}

DropoutRates BertFamily::read_dropout(const JsonInput& json) const {
  if (own.variant == distilbert) {
    const float hidden = rate_or(json["dropout"], 0.1F);
    return {hidden, rate_or(json["attention_dropout"], 0.1F), hidden,
            rate_or(json["seq_classif_dropout"], 0.2F)};
  }
  const float hidden = rate_or(json["hidden_dropout_prob"], 0.1F);
  return {hidden, rate_or(json["attention_probs_dropout_prob"], 0.1F), hidden,
          rate_or(json["classifier_dropout"], hidden)};
}

std::string BertFamily::whole_name(std::string name) const {
  // The first releases took TensorFlow's names for a norm's tensors.
  if (name.ends_with("LayerNorm.gamma")) name.replace(name.rfind('.'), name.size(), ".weight");
  if (name.ends_with("LayerNorm.beta")) name.replace(name.rfind('.'), name.size(), ".bias");
  constexpr std::array kParts{"embeddings.", "encoder.", "transformer.", "pooler."};
  const auto starts_it = [&](const char* part) { return name.starts_with(part); };
  return std::ranges::any_of(kParts, starts_it) ? spelling().prefix + name : name;
}

NameMap BertFamily::names(const TransformerConfig& config) const {
  const BodyNames& body = *spelling().body;
  const std::string embeddings = concatenate(spelling().prefix, "embeddings.");
  const std::string block = concatenate(spelling().prefix, body.block, "#.");
  return {{{"tokens", embeddings + "word_embeddings"},
           {"positions", embeddings + "position_embeddings"},
           {"types", embeddings + "token_type_embeddings"},
           {"norm", embeddings + "LayerNorm"},
           {"blocks.#.attn.q", block + body.q},
           {"blocks.#.attn.k", block + body.k},
           {"blocks.#.attn.v", block + body.v},
           {"blocks.#.attn.proj", block + body.proj},
           {"blocks.#.norm1", block + body.norm1},
           {"blocks.#.mlp.up", block + body.up},
           {"blocks.#.mlp.down", block + body.down},
           {"blocks.#.norm2", block + body.norm2},
           {"pooler", spelling().pooler},
           {kClassifier, config.head == HeadKind::tags ? "classifier" : spelling().classifier}}};
}

Json BertFamily::write_config(const TransformerConfig& c) const {
  const BodyNames& keys = *spelling().body;
  const auto need = [&](bool condition, const char* what) {
    require(condition, "export", "transformers' ", spelling().classes, " needs ", what);
  };
  const bool is_distilled = own.variant == distilbert;
  need(!is_gated(c.activation), "an activation with no gate");
  need((own.token_types == 0) == is_distilled, is_distilled ? "no token_types" : "token_types");
  need(!is_distilled || c.norm_eps == 1e-12F, "a norm_eps of 1e-12");
  need((own.first_position > 0) == counts_from_padding(),
       own.first_position > 0 ? "a first_position of 0" : "a first_position above 0");

  Json json{{"architectures", {concatenate(spelling().classes, encoder_class_of(c))}},
            {keys.dim, c.dim},
            {keys.layers, c.layers},
            {keys.heads, c.heads},
            {keys.mlp_dim, c.mlp_width()},
            {keys.activation, their_name_of(c.activation)},
            {"max_position_embeddings", own.first_position + c.max_seq_len}};
  if (!is_distilled) {
    json.update({{"type_vocab_size", own.token_types}, {"layer_norm_eps", number(c.norm_eps)}});
  }
  if (own.first_position > 0) json["pad_token_id"] = own.first_position - 1;
  return json;
}

std::shared_ptr<Family> make_variant(BertConfig::Variant variant) {
  return std::make_shared<BertFamily>(BertConfig{variant});
}

}  // namespace

BertConfig bert_config_of(const TransformerConfig& config) {
  const auto* family = dynamic_cast<const BertFamily*>(config.family.get());
  if (!family) refuse("Bert", "the config's family must be BERT, DistilBERT or RoBERTa");
  return family->own;
}

std::shared_ptr<const Family> bert_family(const BertConfig& config) {
  return std::make_shared<BertFamily>(config);
}

std::shared_ptr<Family> make_bert() { return make_variant(bert); }
std::shared_ptr<Family> make_distilbert() { return make_variant(distilbert); }
std::shared_ptr<Family> make_roberta() { return make_variant(roberta); }
std::shared_ptr<Family> make_xlm_roberta() { return make_variant(xlm_roberta); }

}  // namespace hs
