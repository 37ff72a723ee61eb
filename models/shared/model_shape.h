// A model's shape: the fields of its TransformerConfig that its weights were trained for.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "halfstep/quantization.h"
#include "halfstep/transformer_config.h"
#include "src/formats/json_input.h"

namespace hs {

template <class T>
using Names = std::vector<std::pair<std::string, T>>;

// As configs and checkpoints spell them.
Names<NormKind> names_of(NormKind);
Names<Activation> names_of(Activation);
Names<Position> names_of(Position);
Names<RopeScaling::Kind> names_of(RopeScaling::Kind);
Names<HeadKind> names_of(HeadKind);
Names<LoraTarget> names_of(LoraTarget);
Names<FrozenType> names_of(FrozenType);

template <class Enum>
std::string name_in_files(Enum value) {
  const Names<Enum> names = names_of(value);
  return std::ranges::find(names, value, &Names<Enum>::value_type::second)->first;
}

template <class Enum>
Enum read_named(const JsonInput& json) {
  for (const auto& [name, value] : names_of(Enum{})) {
    if (name == json.text()) return value;
  }
  json.reject("which this Halfstep does not know");
}

/// `shape`, with the fields of `settings` that are no part of a shape.
TransformerConfig with_shape(const TransformerConfig& settings, TransformerConfig shape);

/// The names and shapes of the tensors that a model of this config has.
Scope outline_of(const TransformerConfig& config, const std::optional<LoraOptions>& lora = {});

/// Throws InputError, for `subject`, unless the model under `scope` has just the tensors of
/// `outline`, adapters aside. `problem` says what is wrong with one too many, and ends in a space.
void require_outline(const Scope& scope, const Scope& outline, const std::string& subject,
                     const char* problem);

/// A double, since a file may claim anything. A vocabulary that is not yet known counts as 1.
double count_weights(TransformerConfig config);

/// Throws InputError, naming `file`, for sizes past the limits or that do not fit together.
void check_shape(const TransformerConfig& config, const std::filesystem::path& file);

}  // namespace hs
