#include "models/bert/bert_family.h"

#include <algorithm>

#include "models/hugging_face/config_fields.h"
#include "src/base/require.h"

namespace hs::hugging_face {
namespace {

using enum Architecture;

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
  const char* prefix;
  /// What the names of transformers' classes start with.
  const char* classes;
  const BodyNames* body;
  const char* pooler;
  const char* classifier;
};

constexpr Spelling spelling_of(Architecture architecture) {
  if (architecture == bert) return {"bert.", "Bert", &kBertBody, "bert.pooler.dense", "classifier"};
  if (architecture == distilbert) {
    return {"distilbert.", "DistilBert", &kDistilBertBody, "pre_classifier", "classifier"};
  }
  return {"roberta.", architecture == roberta ? "Roberta" : "XLMRoberta", &kBertBody,
          "classifier.dense", "classifier.out_proj"};
}

/// RoBERTa counts its positions from one past its padding token's id.
bool counts_from_padding(Architecture architecture) {
  return architecture == roberta || architecture == xlm_roberta;
}

TransformerConfig read_config(const JsonInput& json, Architecture architecture) {
  require_flag(json["is_decoder"], false);
  require_flag(json["add_cross_attention"], false);
  const JsonInput position = json["position_embedding_type"];
  if (position && position.text() != "absolute") position.reject(kUnsupported);

  const bool is_distilled = architecture == distilbert;
  const BodyNames& names = *spelling_of(architecture).body;
  const int64_t dim = size_or(json[names.dim], 768);
  const int64_t heads = size_or(json[names.heads], 12);
  require_divisor(json[names.heads], heads, dim);
  int64_t first_position = 0;
  if (counts_from_padding(architecture)) {
    first_position = 1 + (json["pad_token_id"] ? json["pad_token_id"].integer() : 1);
  }
  const JsonInput rows = json["max_position_embeddings"];
  const int64_t positions = size_or(rows, 512) - first_position;
  if (positions < 1) rows.reject(concatenate("but positions start at ", first_position));
  return {.vocab_size = size_or(json["vocab_size"], architecture == roberta ? 50265 : 30522),
          .dim = dim,
          .layers = size_or(json[names.layers], is_distilled ? 6 : 12),
          .heads = heads,
          .kv_heads = heads,
          .mlp_dim = size_or(json[names.mlp_dim], 3072),
          .norm_eps = is_distilled ? 1e-12F : number_or(json["layer_norm_eps"], 1e-12F),
          .activation = activation_or(json[names.activation], "gelu"),
          .max_seq_len = positions,
          .causal = false,
          .tie_embeddings = true,
          .architecture = architecture,
          .token_types = is_distilled ? 0 : size_or(json["type_vocab_size"], 2),
          .first_position = first_position};
}

/// A head that labels tokens, gives a number or allows several labels has the same name.
bool chooses_one_label(const JsonInput& json) {
  const JsonInput problem = json["problem_type"];
  if (problem && problem.text() != "single_label_classification") return false;
  const auto classifies = [](const JsonInput& name) {
    return name.text().ends_with("ForSequenceClassification");
  };
  return !json["architectures"] || std::ranges::any_of(json["architectures"].items(), classifies);
}

void find_head(const JsonInput& json, const StoredShapes& stored, TransformerConfig& config) {
  const auto found =
      stored.find(spelling_of(config.architecture).classifier + std::string{".weight"});
  if (found == stored.end() || found->second.empty() || !chooses_one_label(json)) return;
  if (found->second[0] > 1) config.labels = found->second[0];
}

std::string linked_name(std::string name, const std::string& prefix) {
  // The first releases took TensorFlow's names for a norm's tensors.
  if (name.ends_with("LayerNorm.gamma")) name.replace(name.rfind('.'), name.size(), ".weight");
  if (name.ends_with("LayerNorm.beta")) name.replace(name.rfind('.'), name.size(), ".bias");
  constexpr std::array kParts{"embeddings.", "encoder.", "transformer.", "pooler."};
  const auto starts_it = [&](const char* part) { return name.starts_with(part); };
  return std::ranges::any_of(kParts, starts_it) ? prefix + name : name;
}

bool is_spare(const std::string& name) {
  return name.find(".embeddings.") == std::string::npos &&
         name.find(".layer.") == std::string::npos;
}

std::vector<Link> links_of(const TransformerConfig& c) {
  const Spelling spelling = spelling_of(c.architecture);
  const BodyNames& names = *spelling.body;
  const std::string embeddings = spelling.prefix + std::string{"embeddings."};
  Links links{c, {.norm_bias = true, .linear_bias = true}};
  links.table(embeddings + "word_embeddings", "tokens", c.vocab_size);
  links.table(embeddings + "position_embeddings", "positions", c.first_position + c.max_seq_len);
  if (c.token_types > 0) links.table(embeddings + "token_type_embeddings", "types", c.token_types);
  links.norm(embeddings + "LayerNorm", "norm");
  for (int64_t i = 0; i < c.layers; ++i) {
    const std::string theirs = concatenate(spelling.prefix, names.block, i, '.');
    const std::string ours = "blocks." + std::to_string(i);
    links.linear(theirs + names.q, ours + ".attn.qkv", c.dim, c.dim);
    links.linear(theirs + names.k, ours + ".attn.qkv", c.dim, c.dim, c.dim);
    links.linear(theirs + names.v, ours + ".attn.qkv", c.dim, c.dim, 2 * c.dim);
    links.linear(theirs + names.proj, ours + ".attn.proj", c.dim, c.dim);
    links.norm(theirs + names.norm1, ours + ".norm1");
    links.linear(theirs + names.up, ours + ".mlp.up", c.dim, c.mlp_width());
    links.linear(theirs + names.down, ours + ".mlp.down", c.mlp_width(), c.dim);
    links.norm(theirs + names.norm2, ours + ".norm2");
  }
  if (c.labels > 0) {
    links.linear(spelling.pooler, "pooler", c.dim, c.dim);
    links.linear(spelling.classifier, "classifier", c.dim, c.labels);
  }
  return std::move(links).without_head();
}

Json write_config(const TransformerConfig& c) {
  const Spelling spelling = spelling_of(c.architecture);
  const BodyNames& names = *spelling.body;
  const auto need = [&](bool condition, const char* what) {
    require(condition, "export", "transformers' ", spelling.classes, " needs ", what);
  };
  const bool is_distilled = c.architecture == distilbert;
  need(!is_gated(c.activation), "an activation with no gate");
  need((c.token_types == 0) == is_distilled, is_distilled ? "no token_types" : "token_types");
  need(!is_distilled || c.norm_eps == 1e-12F, "a norm_eps of 1e-12");
  need((c.first_position > 0) == counts_from_padding(c.architecture),
       c.first_position > 0 ? "a first_position of 0" : "a first_position above 0");

  const char* head = c.labels > 0 ? "ForSequenceClassification" : "Model";
  Json json{{"architectures", {concatenate(spelling.classes, head)}},
            {names.dim, c.dim},
            {names.layers, c.layers},
            {names.heads, c.heads},
            {names.mlp_dim, c.mlp_width()},
            {names.activation, their_name_of(c.activation)},
            {"max_position_embeddings", c.first_position + c.max_seq_len}};
  if (!is_distilled) {
    json.update({{"type_vocab_size", c.token_types}, {"layer_norm_eps", number(c.norm_eps)}});
  }
  if (c.first_position > 0) json["pad_token_id"] = c.first_position - 1;
  return json;
}

template <Architecture Kind>
constexpr Family family(const char* model_type) {
  return {.model_type = model_type,
          .prefix = spelling_of(Kind).prefix,
          .read_config = [](const JsonInput& json) { return read_config(json, Kind); },
          .links = links_of,
          .exports = [](const TransformerConfig& c) { return c.architecture == Kind; },
          .write_config = write_config,
          .linked_name = linked_name,
          .fit_to_tensors = find_head,
          .is_spare = is_spare};
}

}  // namespace

const Family kBert = family<bert>("bert");
const Family kDistilBert = family<distilbert>("distilbert");
const Family kRoberta = family<roberta>("roberta");
const Family kXlmRoberta = family<xlm_roberta>("xlm-roberta");

}  // namespace hs::hugging_face
