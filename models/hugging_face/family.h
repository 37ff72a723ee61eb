#pragma once

#include <map>

#include "halfstep/parameters.h"
#include "models/hugging_face/links.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs::hugging_face {

/// By our names, in fp32.
using Weights = std::map<std::string, Tensor>;

/// How one architecture of the transformers package spells a TinyTransformer. A new one is a folder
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
};

const Family& family_named(const JsonInput& model_type);
const Family& family_for_export(const TransformerConfig& config);

}  // namespace hs::hugging_face
