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
constexpr std::array kBuffers{".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq"};

struct Stored {
  SafetensorsFile file;
  std::string name;
};

/// By the names of the model with a head. One that was saved without it lacks their prefix.
std::map<std::string, Stored> stored_tensors(const fs::path& folder, const std::string& prefix) {
  std::map<std::string, Stored> tensors;
  for (const std::string& file_name : weight_files(folder)) {
    const SafetensorsFile file{folder / file_name};
    for (const std::string& name : file.names()) {
      if (std::ranges::any_of(kBuffers, [&](const char* end) { return name.ends_with(end); })) {
        continue;
      }
      const std::string whole_name =
          name == kHead || name.starts_with(prefix) ? name : prefix + name;
      require(tensors.emplace(whole_name, Stored{file, name}).second, folder.native(),
              "it holds the tensor ", whole_name, " twice");
    }
  }
  return tensors;
}

/// Before anything is loaded, so that a refusal leaves the weights as they were.
void check_against(const std::vector<Link>& links, std::map<std::string, Stored> tensors,
                   const fs::path& folder) {
  for (const Link& link : links) {
    const auto found = tensors.extract(link.theirs);
    require(!found.empty(), folder.native(), "there is no tensor ", link.theirs);
    const Shape& shape = found.mapped().file.shape(found.mapped().name);
    const Shape expected = link.transposed ? Shape{link.shape[1], link.shape[0]} : link.shape;
    require(shape == expected, folder.native(), link.theirs, " has shape ", shape, ", but ",
            kConfigFile, " makes it ", expected);
  }
  if (tensors.empty()) return;
  refuse(folder.native(), "the model of ", kConfigFile, " has no use for ",
         tensors.begin()->second.name);
}

struct CheckedTensors {
  std::map<std::string, Stored> linked;
  /// The head, where it is tied and yet stored beside the token embedding.
  std::optional<Stored> tied_head;
};

CheckedTensors checked_tensors(const fs::path& folder, const Family& family,
                               const TransformerConfig& config) {
  const std::vector<Link> links = family.links(config);
  CheckedTensors tensors{stored_tensors(folder, family.prefix)};
  if (config.tie_embeddings && tensors.linked.contains(kHead)) {  // it goes by either name
    const Stored head = tensors.linked.extract(kHead).mapped();
    if (!tensors.linked.emplace(links.front().theirs, head).second) tensors.tied_head = head;
  }
  check_against(links, tensors.linked, folder);
  return tensors;
}

/// Version 4 of transformers would ignore such a head, and version 5 would use it.
void require_same_as_head(const Stored& tokens, const Stored& head, const fs::path& folder) {
  const Context host{Device::cpu()};
  const auto values = [&](const Stored& one) { return one.file.read(host, one.name).to_floats(); };
  require(head.file.shape(head.name) == tokens.file.shape(tokens.name) &&
              values(head) == values(tokens),
          folder.native(), head.name, " differs from ", tokens.name, ", but ", kConfigFile,
          " ties them; set tie_word_embeddings to false there to use both");
}

/// A program's own layers on top of the model are left as they are.
void require_every_weight(const std::vector<Link>& links, const TransformerConfig& config,
                          const Parameters& parameters, const fs::path& folder) {
  std::set<std::string> filled;
  if (config.bias && !config.tie_embeddings) filled.insert("head.bias");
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
  require_flag(json["is_causal"], true);
  const Family& family = family_named(json["model_type"]);
  const TransformerConfig config = family.read_config(json);
  check_shape(config, folder / kConfigFile);
  checked_tensors(folder, family, config);
  return config;
}

void load_weights(const fs::path& folder, const TransformerConfig& config,
                  const Parameters& parameters) {
  const Family& family = family_named(JsonInput::read(folder / kConfigFile)["model_type"]);
  const auto [tensors, tied_head] = checked_tensors(folder, family, config);
  const std::vector<Link> links = family.links(config);
  if (tied_head) require_same_as_head(tensors.at(links.front().theirs), *tied_head, folder);
  require_rows_of(links, parameters.all(), folder.native());
  require_every_weight(links, config, parameters, folder);
  for (const Link& link : links) {
    const auto& [file, name] = tensors.at(link.theirs);
    const Tensor values = file.read(parameters.context(), name);
    require(values.dtype() != DType::int32, folder.native(), name, " holds integers");
    slice(parameters.at(link.ours).detach(), link.first_row, link.first_row + link.shape[0])
        .copy_from(link.transposed ? transpose(values, 0, 1) : values);
  }
  if (config.bias && !config.tie_embeddings) {  // theirs has none
    parameters.at("head.bias").copy_from(Tensor::zeros(parameters.context(), {config.vocab_size}));
  }
}

}  // namespace hs::hugging_face
