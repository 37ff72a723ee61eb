#include "models/loading/checkpoint_files.h"

#include <set>
#include <type_traits>

#include "halfstep/safetensors.h"
#include "models/loading/families.h"
#include "models/loading/folder.h"
#include "models/shared/model_shape.h"
#include "src/base/files.h"
#include "src/base/require.h"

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

void read_field(const JsonInput& json, int64_t& field) { field = json.integer(1); }

void read_field(const JsonInput& json, float& field) { field = json.positive_number(); }

void read_field(const JsonInput& json, bool& field) { field = json.flag(field); }

template <class Enum>
void read_field(const JsonInput& json, Enum& field) {
  field = read_named<Enum>(json);
}

}  // namespace

void write_model_shape(const std::filesystem::path& path, TransformerConfig config,
                       const std::vector<std::string>& labels) {
  config.kv_heads = config.kv_head_count();
  config.mlp_dim = config.mlp_width();
  config.head_dim = config.head_width();
  Json json;
  const auto write = [&]<class T>(const char* key, T field) {
    if constexpr (std::is_enum_v<T>) {
      json[key] = name_in_files(field);
    } else if constexpr (std::is_same_v<T, float>) {
      json[key] = number(field);
    } else {
      json[key] = field;
    }
  };
  for_each_field(config, write);
  for_each_later_field(config, write);
  if (config.family) {
    json["architecture"] = config.family->model_type();
    json.update(config.family->settings());
  }
  for (int64_t i = 0; i < config.labels; ++i) {
    json["labels"].push_back(labels.empty() ? hugging_face::unnamed_label(i) : labels.at(i));
  }
  if (config.head != HeadKind::one_label) write("head", config.head);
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
    const std::shared_ptr<Family> family = family_named(json["architecture"]);
    family->read_settings(json);
    config.family = family;
  }
  if (json["labels"]) config.labels = std::ssize(json["labels"].items());
  if (json["head"] && config.labels > 0) read_field(json["head"], config.head);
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

namespace fs = std::filesystem;

void read_exactly(const Checkpoint& checkpoint, const std::vector<NamedTensor>& weights) {
  const fs::path path = checkpoint.file(Checkpoint::kWeights);
  const SafetensorsFile file{path};
  std::set<std::string> wanted;
  for (const NamedTensor& weight : weights) wanted.insert(weight.name);
  for (const std::string& name : file.names()) {
    require(wanted.contains(name), path.native(), "the model has no use for ", name);
  }
  file.read_into(weights);
}

std::optional<Tokenizer> tokenizer_in(const Checkpoint& checkpoint) {
  if (!checkpoint.has(Checkpoint::kTokenizer)) return std::nullopt;
  checkpoint.verify_small_files();
  return Tokenizer::from_folder(checkpoint.folder());
}

}  // namespace hs
