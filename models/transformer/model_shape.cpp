#include "models/transformer/model_shape.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "src/base/files.h"
#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs {
namespace {

template <class Visit>
void for_each_field(TransformerConfig& c, const Visit& visit) {
  visit("vocab_size", c.vocab_size);
  visit("dim", c.dim);
  visit("layers", c.layers);
  visit("heads", c.heads);
  visit("kv_heads", c.kv_heads);
  visit("mlp_dim", c.mlp_dim);
  visit("norm", c.norm);
  visit("norm_eps", c.norm_eps);
  visit("activation", c.activation);
  visit("position", c.position);
  visit("rope_base", c.rope_base);
  visit("max_seq_len", c.max_seq_len);
  visit("causal", c.causal);
  visit("bias", c.bias);
  visit("tie_embeddings", c.tie_embeddings);
}

/// Those that a checkpoint of format 1 lacks.
template <class Visit>
void for_each_later_field(TransformerConfig& c, const Visit& visit) {
  visit("head_dim", c.head_dim);
  visit("qk_norm", c.qk_norm);
  visit("qkv_bias", c.qkv_bias);
  visit("rope_scaling", c.rope_scaling.kind);
  visit("rope_factor", c.rope_scaling.factor);
  visit("rope_low_freq_factor", c.rope_scaling.low_freq_factor);
  visit("rope_high_freq_factor", c.rope_scaling.high_freq_factor);
  visit("rope_original_length", c.rope_scaling.original_length);
}

/// The sizes that only BERT and T5 have, which may be 0.
template <class Visit>
void for_each_family_size(TransformerConfig& c, const Visit& visit) {
  visit("token_types", c.token_types);
  visit("first_position", c.first_position);
  visit("decoder_layers", c.decoder_layers);
  visit("position_buckets", c.position_buckets);
  visit("max_distance", c.max_distance);
  visit("start_token", c.start_token);
}

void read_field(const JsonInput& json, int64_t& field) { field = json.integer(1); }

void read_field(const JsonInput& json, float& field) { field = json.positive_number(); }

void read_field(const JsonInput& json, bool& field) { field = json.flag(field); }

template <class Enum>
void read_field(const JsonInput& json, Enum& field) {
  const Names<Enum> names = names_of(field);
  const auto found = std::ranges::find(names, json.text(), &Names<Enum>::value_type::first);
  if (found == names.end()) json.reject("which this Halfstep does not know");
  field = found->second;
}

}  // namespace

Names<Architecture> names_of(Architecture /*any*/) {
  using enum Architecture;
  return {{"tiny_transformer", tiny_transformer},
          {"bert", bert},
          {"distilbert", distilbert},
          {"roberta", roberta},
          {"xlm-roberta", xlm_roberta},
          {"t5", t5}};
}

Names<NormKind> names_of(NormKind /*any*/) {
  return {{"layernorm", NormKind::layernorm}, {"rmsnorm", NormKind::rmsnorm}};
}

Names<Activation> names_of(Activation /*any*/) {
  using enum Activation;
  return {{"gelu", gelu},
          {"gelu_tanh", gelu_tanh},
          {"relu", relu},
          {"swiglu", swiglu},
          {"geglu", geglu}};
}

Names<Position> names_of(Position /*any*/) {
  return {{"learned", Position::learned}, {"rope", Position::rope}, {"none", Position::none}};
}

Names<RopeScaling::Kind> names_of(RopeScaling::Kind /*any*/) {
  using enum RopeScaling::Kind;
  return {{"none", none}, {"linear", linear}, {"llama3", llama3}};
}

Names<LoraTarget> names_of(LoraTarget /*any*/) {
  using enum LoraTarget;
  return {{"q", q},       {"k", k},   {"v", v},       {"qkv", qkv},  {"o", o},
          {"gate", gate}, {"up", up}, {"down", down}, {"head", head}};
}

TransformerConfig with_shape(const TransformerConfig& settings, TransformerConfig shape) {
  shape.dropout = settings.dropout;
  shape.recompute = settings.recompute;
  return shape;
}

bool is_transformer_weight(const NamedTensor& weight, const TransformerConfig& config) {
  constexpr std::array kInBlocks{".norm1",     ".attn.qkv", ".attn.q_norm", ".attn.k_norm",
                                 ".attn.proj", ".norm2",    ".mlp.up",      ".mlp.down"};
  if (!weight.name.ends_with(".weight") && !weight.name.ends_with(".bias")) return false;
  const std::string layer = weight.name.substr(0, weight.name.rfind('.'));
  if (layer == "head") return weight.tensor.rank() > 0 && weight.tensor.dim(0) == config.vocab_size;
  if (config.architecture == Architecture::t5 &&
      (layer.starts_with("encoder.") || layer.starts_with("decoder."))) {
    return true;
  }
  if (layer == "types") return is_bert(config.architecture);
  if (!layer.starts_with("blocks."))
    return layer == "tokens" || layer == "positions" || layer == "norm";
  return std::ranges::any_of(kInBlocks, [&](const char* end) { return layer.ends_with(end); });
}

bool is_head_weight(const std::string& name, const TransformerConfig& config) {
  return config.labels > 0 && (name.starts_with("pooler.") || name.starts_with(kClassifier));
}

double count_weights(const TransformerConfig& c) {
  const int64_t mlp = (is_gated(c.activation) ? 3 : 2) * c.mlp_width();
  const int64_t rows = c.layers * (2 * c.query_width() + 2 * c.kv_width() + mlp) +
                       c.decoder_layers * (8 * c.query_width() + mlp) +
                       (c.tie_embeddings ? 1 : 2) * c.vocab_size +
                       (c.position == Position::learned ? c.max_seq_len : 0);
  return static_cast<double>(rows) * static_cast<double>(c.dim);
}

void check_shape(const TransformerConfig& c, const std::filesystem::path& file) {
  const auto at_most = [&](const char* what, int64_t size, int64_t most) {
    require(size <= most, file.native(), "the model's ", what, " is ", size, ", over the limit of ",
            most);
  };
  at_most("vocabulary", c.vocab_size, limits::kVocabulary);
  at_most("width", c.dim, limits::kWidth);
  at_most("MLP width", c.mlp_width(), 4 * limits::kWidth);
  at_most("depth", c.layers, limits::kLayers);
  at_most("length", c.max_seq_len, limits::kSequence);
  at_most("number of heads", c.heads, limits::kWidth);
  at_most("head size", c.head_dim, limits::kWidth);
  at_most("width of all heads", c.query_width(), limits::kWidth);
  at_most("decoder's depth", c.decoder_layers, limits::kLayers);
  at_most("number of token types", c.token_types, limits::kVocabulary);
  at_most("first position", c.first_position, limits::kSequence);
  at_most("number of labels", c.labels, limits::kLabels);
  at_most("number of position buckets", c.position_buckets, limits::kPositionBuckets);
  at_most("longest bucketed distance", c.max_distance, limits::kPositionBuckets);
  at_most("start token", c.start_token, c.vocab_size - 1);
  require((c.head_dim != 0 || c.dim % c.heads == 0) && c.heads % c.kv_head_count() == 0,
          file.native(), "a width of ", c.dim, " cannot have ", c.heads, " heads with ",
          c.kv_head_count(), " for keys and values");
}

void write_model_shape(const std::filesystem::path& path, TransformerConfig config,
                       const std::vector<std::string>& labels) {
  config.kv_heads = config.kv_head_count();
  config.mlp_dim = config.mlp_width();
  config.head_dim = config.head_width();
  Json json;
  const auto write = [&]<class T>(const char* key, T field) {
    if constexpr (std::is_enum_v<T>) {
      const Names<T> names = names_of(field);
      json[key] = std::ranges::find(names, field, &Names<T>::value_type::second)->first;
    } else if constexpr (std::is_same_v<T, float>) {
      json[key] = number(field);
    } else {
      json[key] = field;
    }
  };
  for_each_field(config, write);
  for_each_later_field(config, write);
  if (config.architecture != Architecture::tiny_transformer) {
    write("architecture", config.architecture);
    for_each_family_size(config, write);
    write("scale_head", config.scale_head);
    json["labels"] = labels;
  }
  write_whole_file(path, to_document(json));
}

TransformerConfig read_model_shape(const std::filesystem::path& path) {
  const JsonInput json = JsonInput::read(path);
  TransformerConfig config;
  for_each_field(config, [&](const char* key, auto& field) { read_field(json[key], field); });
  for_each_later_field(config, [&](const char* key, auto& field) {
    if (json[key]) read_field(json[key], field);
  });
  if (json["architecture"]) {
    read_field(json["architecture"], config.architecture);
    for_each_family_size(config,
                         [&](const char* key, int64_t& size) { size = json[key].integer(); });
    read_field(json["scale_head"], config.scale_head);
    config.labels = std::ssize(json["labels"].items());
  }
  check_shape(config, path);
  if (config.head_dim * config.heads == config.dim) config.head_dim = 0;
  return config;
}

std::vector<std::string> read_model_labels(const std::filesystem::path& path) {
  std::vector<std::string> labels;
  for (const JsonInput& label : JsonInput::read(path)["labels"].items())
    labels.push_back(label.text());
  return labels;
}

}  // namespace hs
