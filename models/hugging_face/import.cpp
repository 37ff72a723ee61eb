#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "halfstep/ops.h"
#include "halfstep/safetensors.h"
#include "models/hugging_face/config_fields.h"
#include "models/hugging_face/family.h"
#include "models/hugging_face/folder.h"
#include "models/transformer/model_shape.h"
#include "src/base/folders.h"
#include "src/base/require.h"
#include "src/formats/json_input.h"

namespace hs::hugging_face {
namespace {

namespace fs = std::filesystem;

constexpr const char* kIndexFile = "model.safetensors.index.json";

/// Constants that older releases of transformers stored among the weights.
constexpr std::array kBuffers{".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq",
                              "embeddings.position_ids", "embeddings.token_type_ids"};

/// Further names of T5's token embedding.
constexpr std::array kEmbeddingAliases{"encoder.embed_tokens.weight",
                                       "decoder.embed_tokens.weight"};

struct Stored {
  SafetensorsFile file;
  std::string name;
};

using StoredTensors = std::map<std::string, Stored>;

/// That of the model with a head. One that was saved without it lacks their prefix.
std::string linked_name(const std::string& name, const Family& family) {
  if (family.linked_name) return family.linked_name(name, family.prefix);
  return name == kHead || name.starts_with(family.prefix) ? name : family.prefix + name;
}

StoredTensors stored_tensors(const fs::path& folder, const Family& family) {
  StoredTensors tensors;
  for (const std::string& file_name : weight_files(folder)) {
    const SafetensorsFile file{folder / file_name};
    for (const std::string& name : file.names()) {
      if (std::ranges::any_of(kBuffers, [&](const char* end) { return name.ends_with(end); })) {
        continue;
      }
      const std::string whole_name = linked_name(name, family);
      require(tensors.emplace(whole_name, Stored{file, name}).second, folder.native(),
              "it holds the tensor ", whole_name, " twice");
    }
  }
  return tensors;
}

void require_linked(const Link& link, const StoredTensors& tensors, const fs::path& folder) {
  const auto found = tensors.find(link.theirs);
  require(found != tensors.end(), folder.native(), "there is no tensor ", link.theirs);
  const Shape& shape = found->second.file.shape(found->second.name);
  const Shape expected = link.transposed ? Shape{link.shape[1], link.shape[0]} : link.shape;
  require(shape == expected, folder.native(), link.theirs, " has shape ", shape, ", but ",
          kConfigFile, " makes it ", expected);
}

/// What loading would do. It is checked before anything is loaded, so that a refusal leaves the
/// weights as they were.
struct Plan {
  std::vector<Link> links;
  StoredTensors tensors;
  /// Those that are tied to the token embedding, and yet stored beside it.
  std::vector<Stored> copies;
  WeightMismatch mismatch;
};

/// The token embedding goes by any of its names.
void set_copies_apart(const std::string& embedding, const TransformerConfig& config, Plan& plan) {
  std::vector<std::string> aliases{kEmbeddingAliases.begin(), kEmbeddingAliases.end()};
  if (config.tie_embeddings) aliases.emplace_back(kHead);
  for (const std::string& alias : aliases) {
    const auto copy = plan.tensors.extract(alias);
    if (copy && !plan.tensors.emplace(embedding, copy.mapped()).second) {
      plan.copies.push_back(copy.mapped());
    }
  }
}

Plan plan_for(const fs::path& folder, const Family& family, const TransformerConfig& config,
              bool has_new_classifier) {
  const std::vector<Link> links = family.links(config);
  Plan plan{.tensors = stored_tensors(folder, family)};
  set_copies_apart(links.front().theirs, config, plan);
  StoredTensors unused = plan.tensors;
  for (const Link& link : links) {
    const bool is_new = has_new_classifier && is_head_weight(link.ours, config) &&
                        (link.ours.starts_with(kClassifier) || !plan.tensors.contains(link.theirs));
    if (!is_new) {
      require_linked(link, plan.tensors, folder);
      plan.links.push_back(link);
      unused.erase(link.theirs);
    } else if (link.ours.ends_with(".weight")) {
      plan.mismatch.new_layers.push_back(link.ours.substr(0, link.ours.rfind('.')));
    }
  }
  for (const auto& [name, stored] : unused) {
    require(family.is_spare && family.is_spare(name), folder.native(), "the model of ", kConfigFile,
            " has no use for ", stored.name);
    plan.mismatch.left_out.push_back(stored.name);
  }
  return plan;
}

const Family& family_in(const fs::path& folder) {
  return family_named(JsonInput::read(folder / kConfigFile)["model_type"]);
}

bool has_head_bias(const TransformerConfig& config) {
  return config.architecture == Architecture::tiny_transformer && config.bias &&
         !config.tie_embeddings;
}

/// Version 4 of transformers would ignore such a head, and version 5 would use it.
void require_same(const Stored& tokens, const Stored& copy, const fs::path& folder) {
  const Context host{Device::cpu()};
  const auto values = [&](const Stored& one) { return one.file.read(host, one.name).to_floats(); };
  require(copy.file.shape(copy.name) == tokens.file.shape(tokens.name) &&
              values(copy) == values(tokens),
          folder.native(), copy.name, " differs from ", tokens.name, ", but ", kConfigFile,
          " ties them",
          copy.name == kHead ? "; set tie_word_embeddings to false there to use both" : "");
}

/// A program's own layers on top of the model are left as they are.
void require_every_weight(const std::vector<Link>& links, const TransformerConfig& config,
                          const Parameters& parameters, const fs::path& folder) {
  std::set<std::string> filled;
  if (has_head_bias(config)) filled.insert("head.bias");
  for (const Link& link : links) filled.insert(link.ours);
  for (const NamedTensor& weight : parameters.all()) {
    require(filled.contains(weight.name) || !is_transformer_weight(weight, config), folder.native(),
            "it has no tensor for the parameter ", weight.name,
            "; make the model with this SavedModel's config()");
  }
}

}  // namespace

std::set<std::string> weight_files(const fs::path& folder) {
  if (fs::exists(folder / kWeightsFile)) return {kWeightsFile};
  require(fs::exists(folder / kIndexFile), folder.native(), "it holds no ", kWeightsFile,
          " and no ", kIndexFile, "; weights in any other format are not read");
  std::set<std::string> files;
  for (const auto& [name, file] : JsonInput::read(folder / kIndexFile)["weight_map"].members()) {
    if (!is_plain_name(file.text())) {
      file.reject("but must name a file of this folder");
    }
    files.insert(file.text());
  }
  return files;
}

TransformerConfig read_config(const fs::path& folder) {
  const JsonInput json = JsonInput::read(folder / kConfigFile);
  if (json["quantization_config"]) json["quantization_config"].reject("which is not supported");
  const Family& family = family_named(json["model_type"]);
  TransformerConfig config = family.read_config(json);
  require_flag(json["is_causal"], config.causal);
  if (family.fit_to_tensors) {
    StoredShapes shapes;
    for (const auto& [name, stored] : stored_tensors(folder, family)) {
      shapes[name] = stored.file.shape(stored.name);
    }
    family.fit_to_tensors(json, shapes, config);
  }
  check_shape(config, folder / kConfigFile);
  plan_for(folder, family, config, false);
  return config;
}

std::vector<std::string> read_labels(const fs::path& folder, int64_t count) {
  const JsonInput names = JsonInput::read(folder / kConfigFile)["id2label"];
  if (names && std::ssize(names.members()) != count) {
    names.reject(concatenate("but the classifier has ", count, " labels"));
  }
  std::vector<std::string> labels(count);
  for (int64_t i = 0; i < count; ++i) {
    const JsonInput name = names[std::to_string(i)];
    if (!names) {
      labels[i] = unnamed_label(i);
    } else {  // Python keeps the numbers that a data set gave it.
      labels[i] = name.is_text() ? name.text() : std::to_string(name.integer(INT32_MIN));
    }
  }
  return labels;
}

WeightMismatch mismatch(const fs::path& folder, const TransformerConfig& config,
                        bool has_new_classifier) {
  return plan_for(folder, family_in(folder), config, has_new_classifier).mismatch;
}

void load_weights(const fs::path& folder, const TransformerConfig& config, bool has_new_classifier,
                  const Parameters& parameters) {
  const auto [links, tensors, copies, unloaded] =
      plan_for(folder, family_in(folder), config, has_new_classifier);
  for (const Stored& copy : copies) require_same(tensors.at(links.front().theirs), copy, folder);
  require_rows_of(links, parameters.all(), folder.native());
  require_every_weight(links, config, parameters, folder);
  for (const Link& link : links) {
    const auto& [file, name] = tensors.at(link.theirs);
    const Tensor values = file.read(parameters.context(), name);
    require(values.dtype() != DType::int32, folder.native(), name, " holds integers");
    slice(parameters.at(link.ours).detach(), link.first_row, link.first_row + link.shape[0])
        .copy_from(link.transposed ? transpose(values, 0, 1) : values);
  }
  if (has_head_bias(config)) {  // theirs has none
    parameters.at("head.bias").copy_from(Tensor::zeros(parameters.context(), {config.vocab_size}));
  }
}

}  // namespace hs::hugging_face
