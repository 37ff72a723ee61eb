#include <algorithm>
#include <map>
#include <set>

#include "halfstep/ops.h"
#include "halfstep/safetensors.h"
#include "models/loading/families.h"
#include "models/loading/folder.h"
#include "models/loading/links.h"
#include "models/loading/weight_source.h"
#include "models/shared/config_fields.h"
#include "models/shared/model_shape.h"
#include "src/base/folders.h"
#include "src/base/require.h"
#include "src/formats/json_input.h"

namespace hs::hugging_face {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHead = "lm_head.weight";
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

StoredTensors stored_tensors(const fs::path& folder, const Family& family) {
  StoredTensors tensors;
  for (const std::string& file_name : weight_files(folder)) {
    const SafetensorsFile file{folder / file_name};
    for (const std::string& name : file.names()) {
      if (std::ranges::any_of(kBuffers, [&](const char* end) { return name.ends_with(end); })) {
        continue;
      }
      const std::string whole_name = family.whole_name(name);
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

/// Their name of our classifier's weight; empty if the family has none.
std::string their_classifier(const Family& family, const TransformerConfig& config) {
  const NameMap names = family.names(config);
  return names.layers.contains(kClassifier) ? names.layers.at(kClassifier) + ".weight" : "";
}

Plan plan_for(const fs::path& folder, const TransformerConfig& config, bool has_new_labels) {
  const auto family = family_named(JsonInput::read(folder / kConfigFile)["model_type"]);
  const std::vector<Link> links = links_of(*family, config);
  Plan plan{.tensors = stored_tensors(folder, *family)};
  set_copies_apart(links.front().theirs, config, plan);
  StoredTensors unused = plan.tensors;
  for (const Link& link : links) {
    const bool is_new = has_new_labels && link.ours.owner == Owner::classifier &&
                        (link.ours.layer() == kClassifier || !plan.tensors.contains(link.theirs));
    if (!is_new) {
      require_linked(link, plan.tensors, folder);
      plan.links.push_back(link);
      unused.erase(link.theirs);
    } else if (link.ours.name.ends_with(".weight")) {
      plan.mismatch.new_layers.push_back(link.ours.layer());
    }
  }
  for (const auto& [name, stored] : unused) {
    const bool is_replaced =
        has_new_labels && (name == kHead || name == their_classifier(*family, config));
    require(is_replaced || family->is_spare(name), folder.native(), "the model of ", kConfigFile,
            " has no use for ", stored.name);
    plan.mismatch.left_out.push_back(stored.name);
  }
  return plan;
}

bool has_class(const JsonInput& json, const char* ending) {
  const JsonInput classes = json["architectures"];
  return classes && std::ranges::any_of(classes.items(), [&](const JsonInput& name) {
           return name.text().ends_with(ending);
         });
}

/// Every kind of head has the same name, so only the config tells them apart. One that we lack,
/// such as a head for several numbers, leaves the model with no labels.
void read_head(const JsonInput& json, const StoredShapes& stored, const Family& family,
               TransformerConfig& config) {
  TransformerConfig with_head = config;
  const bool tags = has_class(json, kTags) && config.inputs().kind == ModelKind::encoder;
  with_head.head = tags ? HeadKind::tags : sequence_head_in(json);
  const auto found = stored.find(their_classifier(family, with_head));
  if (found == stored.end() || found->second.empty()) return;
  with_head.labels = found->second[0];
  const JsonInput problem = json["problem_type"];
  const bool is_one_number = with_head.labels == 1;
  if (!tags && problem && (problem.text() == "regression") != is_one_number) return;
  if (tags ? !is_one_number : !json["architectures"] || has_class(json, kClassifies))
    config = with_head;
}

/// Version 4 of transformers would ignore such a head, and version 5 would use it.
void require_same(const Stored& tokens, const Stored& copy, const fs::path& folder) {
  const Context host{Device::cpu()};
  const Shape& shape = tokens.file.shape(tokens.name);
  bool is_same = copy.file.shape(copy.name) == shape;
  for_each_row_range(shape, [&](int64_t first, int64_t end) {
    const auto values = [&](const Stored& one) {
      const Tensor rows = Tensor::zeros(host, shape_of_rows(shape, first, end));
      one.file.read_part(one.name, first * shape[1], rows);
      return rows.to_floats();
    };
    is_same = is_same && values(copy) == values(tokens);
  });
  require(is_same, folder.native(), copy.name, " differs from ", tokens.name, ", but ", kConfigFile,
          " ties them",
          copy.name == kHead ? "; set tie_word_embeddings to false there to use both" : "");
}

/// Overwrites `rows` with those of a link from its row `first` on.
void read_rows(const Link& link, const Stored& stored, int64_t first, const Tensor& rows) {
  if (!link.transposed) {
    stored.file.read_part(stored.name, first * (rows.size() / rows.dim(0)), rows);
    return;
  }
  const Tensor whole = Tensor::zeros(rows.context(), stored.file.shape(stored.name));
  stored.file.read_part(stored.name, 0, whole);
  rows.copy_from(slice(transpose(whole, 0, 1), first, first + rows.dim(0)));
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
  const std::shared_ptr<Family> family = family_named(json["model_type"]);
  TransformerConfig config = family->read_config(json);
  if (!family->takes(config)) config.family = family;
  require_flag(json["is_causal"], config.causal);
  check_shape(config, folder / kConfigFile);  // before the tensors, and again with their labels
  StoredShapes shapes;
  for (const auto& [name, stored] : stored_tensors(folder, *family)) {
    shapes[name] = stored.file.shape(stored.name);
  }
  family->fit_to_tensors(json, shapes, config);
  read_head(json, shapes, *family, config);
  check_shape(config, folder / kConfigFile);
  plan_for(folder, config, false);
  return config;
}

std::vector<std::string> read_labels(const fs::path& file, int64_t count) {
  const JsonInput names = JsonInput::read(file)["id2label"];
  if (names && std::ssize(names.members()) != count) {
    names.reject("but the classifier has ", count, " labels");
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
                        bool has_new_labels) {
  return plan_for(folder, config, has_new_labels).mismatch;
}

DType stored_dtype(const fs::path& folder, const TransformerConfig& config, bool has_new_labels) {
  const Plan plan = plan_for(folder, config, has_new_labels);
  const auto& [file, name] = plan.tensors.at(plan.links.front().theirs);
  return file.dtype(name);
}

RowReader row_reader(const Context& context, const fs::path& folder,
                     const TransformerConfig& config, bool has_new_labels) {
  const Plan plan = plan_for(folder, config, has_new_labels);
  for (const Stored& copy : plan.copies)
    require_same(plan.tensors.at(plan.links.front().theirs), copy, folder);
  return [context, plan, outline = outline_of(config)](const std::string& name, int64_t first,
                                                       int64_t end) {
    Tensor rows = Tensor::zeros(context, shape_of_rows(outline.at(name).shape, first, end));
    for (const Link& link : plan.links) {
      const int64_t from = std::max(first, link.first_row);
      const int64_t to = std::min(end, link.first_row + link.shape[0]);
      if (link.ours.name == name && from < to) {
        read_rows(link, plan.tensors.at(link.theirs), from - link.first_row,
                  slice(rows, from - first, to - first));
      }
    }
    return rows;
  };
}

void load_weights(const fs::path& folder, const TransformerConfig& config, bool has_new_labels,
                  const Scope& scope) {
  const auto [links, tensors, copies, unloaded] = plan_for(folder, config, has_new_labels);
  for (const Stored& copy : copies) require_same(tensors.at(links.front().theirs), copy, folder);
  for (const Link& link : links) {
    read_rows(link, tensors.at(link.theirs), 0,
              slice(scope.at(link.ours.name).tensor.detach(), link.first_row,
                    link.first_row + link.shape[0]));
  }
  for (const Member& member : scope.members()) {
    if (member.name == kHeadBias && member.owner == Owner::body)
      member.tensor.copy_from(Tensor::zeros(scope.context(), member.shape));
  }
}

}  // namespace hs::hugging_face
