// A family is one architecture of the transformers package: its own settings, the model that it
// builds, and how its files spell that model. A new one is a folder under models/ with such a
// class, and a line in models/loading/families.cpp.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "halfstep/backbone.h"
#include "halfstep/tokenizer.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs {

/// What transformers calls the head over the vocabulary.
inline constexpr const char* kTheirHead = "lm_head";

/// How a family's files name our layers.
struct NameMap {
  /// From our name of a layer or a projection to theirs. A # stands for the number of the block.
  std::map<std::string, std::string> layers;
  /// Whether the weights of the blocks' linear layers are stored as [in, out].
  bool transposed = false;
};

/// By our names, each as a function that gives its rows [first, end) in fp32.
using Weights = std::map<std::string, std::function<Tensor(int64_t first, int64_t end)>>;
/// Of a folder's tensors, by the names that `whole_name` gives them.
using StoredShapes = std::map<std::string, Shape>;

class Family {
 public:
  virtual ~Family() = default;

  /// As config.json has it.
  virtual std::string model_type() const = 0;
  virtual ModelInputs inputs() const { return {}; }
  virtual std::shared_ptr<Backbone> build(const Scope& scope,
                                          const TransformerConfig& config) const = 0;

  /// Reads a config.json, and keeps the settings that are its own. An absent key has the default
  /// that transformers gives it.
  virtual TransformerConfig read_config(const JsonInput& json) = 0;
  virtual DropoutRates read_dropout(const JsonInput& json) const = 0;
  /// Settles what only the tensors show.
  virtual void fit_to_tensors(const JsonInput& /*json*/, const StoredShapes& /*stored*/,
                              TransformerConfig& /*config*/) const {}
  /// Its keys of a config.json. Throws InputError, with our key that is in the way, if it has none
  /// for this config.
  virtual Json write_config(const TransformerConfig& config) const = 0;

  /// Its own settings, as a checkpoint's model.json holds them.
  virtual Json settings() const { return Json::object(); }
  virtual void read_settings(const JsonInput& /*json*/) {}
  /// Whether a config that names no family is exported as this one. The configs that such a family
  /// reads name none either, since the `model` keys describe them in full.
  virtual bool takes(const TransformerConfig& /*config*/) const { return false; }

  virtual NameMap names(const TransformerConfig& config) const = 0;
  /// A stored tensor's name as `names` spells it. A model that was saved without its head, or by an
  /// old release of transformers, has other names.
  virtual std::string whole_name(std::string stored) const { return stored; }
  /// Whether a tensor that we have no place for may be left out, as a head for another task may.
  virtual bool is_spare(const std::string& /*name*/) const { return false; }
  /// Null, or the family to export as, because transformers would give this one another tokenizer.
  virtual std::shared_ptr<const Family> stand_in_for(const Tokenizer& /*tokenizer*/) const {
    return nullptr;
  }
  /// Makes up for the tensors that only one side has, and returns the config that `weights` then
  /// fit. A tensor that they still lack is written as zeros.
  virtual TransformerConfig adapt_for_export(TransformerConfig config, Weights& /*weights*/) const {
    return config;
  }
};

}  // namespace hs
