#include <algorithm>
#include <map>
#include <set>

#include "halfstep/ops.h"
#include "halfstep/safetensors.h"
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
      tensors.emplace(name == kHead || name.starts_with(prefix) ? name : prefix + name,
                      Stored{file, name});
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

std::map<std::string, Stored> checked_tensors(const fs::path& folder, const Family& family,
                                              const TransformerConfig& config) {
  const std::vector<Link> links = family.links(config);
  std::map<std::string, Stored> tensors = stored_tensors(folder, family.prefix);
  if (config.tie_embeddings && tensors.contains(kHead)) {  // a tied tensor goes by either name
    tensors.emplace(links.front().theirs, tensors.extract(kHead).mapped());
  }
  check_against(links, tensors, folder);
  return tensors;
}

}  // namespace

TransformerConfig read_config(const fs::path& folder) {
  const JsonInput json = JsonInput::read(folder / kConfigFile);
  if (json["quantization_config"]) json["quantization_config"].reject("which is not supported");
  const Family& family = family_named(json["model_type"]);
  const TransformerConfig config = family.read_config(json);
  check_shape(config, folder / kConfigFile);
  checked_tensors(folder, family, config);
  return config;
}

void load_weights(const fs::path& folder, const TransformerConfig& config,
                  const Parameters& parameters) {
  const Family& family = family_named(JsonInput::read(folder / kConfigFile)["model_type"]);
  const std::map<std::string, Stored> tensors = checked_tensors(folder, family, config);
  for (const Link& link : family.links(config)) {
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
