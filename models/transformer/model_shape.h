// A model's shape: the fields of its TransformerConfig that its weights were trained for.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "halfstep/transformer_config.h"

namespace hs {

template <class T>
using Names = std::vector<std::pair<std::string, T>>;

// As configs and checkpoints spell them.
Names<Architecture> names_of(Architecture);
Names<NormKind> names_of(NormKind);
Names<Activation> names_of(Activation);
Names<Position> names_of(Position);
Names<RopeScaling::Kind> names_of(RopeScaling::Kind);
Names<LoraTarget> names_of(LoraTarget);

/// `shape`, with the fields of `settings` that are no part of a shape.
TransformerConfig with_shape(const TransformerConfig& settings, TransformerConfig shape);

/// Whether a model of this architecture and vocabulary could have added it, as opposed to a head
/// that classifies, or a program's own layers on top of the model.
bool is_transformer_weight(const NamedTensor& weight, const TransformerConfig& config);

/// The last layer of a head that classifies, which other labels replace.
inline constexpr std::string_view kClassifier = "classifier.";

/// Whether it is of the model's head that classifies.
bool is_head_weight(const std::string& name, const TransformerConfig& config);

/// Those of its matrices, which are nearly all. A double, since a file may claim anything.
double count_weights(const TransformerConfig& config);

/// Throws InputError, naming `file`, for sizes past the limits or that do not fit together.
void check_shape(const TransformerConfig& config, const std::filesystem::path& file);

void write_model_shape(const std::filesystem::path& path, TransformerConfig config,
                       const std::vector<std::string>& labels = {});
TransformerConfig read_model_shape(const std::filesystem::path& path);
/// The names of the labels in that file.
std::vector<std::string> read_model_labels(const std::filesystem::path& path);

}  // namespace hs
