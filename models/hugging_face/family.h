#pragma once

#include <map>

#include "halfstep/parameters.h"
#include "models/hugging_face/links.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs::hugging_face {

/// By our names, in fp32.
using Weights = std::map<std::string, Tensor>;

/// Of a folder's tensors, by the names that its family's links give them.
using StoredShapes = std::map<std::string, Shape>;

/// How one architecture of the transformers package spells one of our models. A new one is a folder
/// under models/ that defines such a record, and a line in family.cpp.
struct Family {
  /// As config.json has it.
  const char* model_type;
  /// What the names of its tensors start with, but for the head's.
  const char* prefix;

  /// An absent key has the default that transformers gives it.
  TransformerConfig (*read_config)(const JsonInput& json);
  /// Every tensor of their model, the token embedding first.
  std::vector<Link> (*links)(const TransformerConfig& config);

  /// Whether a model of this config is exported as this family.
  bool (*exports)(const TransformerConfig& config);
  /// Its own keys of config.json. Throws InputError, with our key that is in the way, if it has
  /// none for this config.
  Json (*write_config)(const TransformerConfig& config);
  /// Makes up for the tensors that only one side has.
  void (*adapt_for_export)(const TransformerConfig& config, Weights& weights) = nullptr;

  /// A stored tensor's name as `links` spells it. By default, all but the head get the prefix.
  std::string (*linked_name)(std::string name, const std::string& prefix) = nullptr;
  /// Settles what only the tensors show, such as whether there is a head.
  void (*fit_to_tensors)(const JsonInput& json, const StoredShapes& stored,
                         TransformerConfig& config) = nullptr;
  /// Whether a tensor that has no link may be left out, as a head for another task may.
  bool (*is_spare)(const std::string& name) = nullptr;
};

/// The `id2label` and `label2id` of a config.json. `names` may be empty.
Json labels_json(const TransformerConfig& config, const std::vector<std::string>& names);

const Family& family_named(const JsonInput& model_type);
const Family& family_for_export(const TransformerConfig& config);

}  // namespace hs::hugging_face
