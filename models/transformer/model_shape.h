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
Names<NormKind> names_of(NormKind);
Names<Activation> names_of(Activation);
Names<Position> names_of(Position);
Names<RopeScaling::Kind> names_of(RopeScaling::Kind);
Names<LoraTarget> names_of(LoraTarget);

/// `shape`, with the fields of `settings` that are no part of a shape.
TransformerConfig with_shape(const TransformerConfig& settings, TransformerConfig shape);

/// Whether a TinyTransformer of this vocabulary could have added it, as opposed to a program's own
/// layers on top of one.
bool is_transformer_weight(const NamedTensor& weight, const TransformerConfig& config);

/// Those of its matrices, which are nearly all. A double, since a file may claim anything.
double count_weights(const TransformerConfig& config);

/// Throws InputError, naming `file`, for sizes past the limits or that do not fit together.
void check_shape(const TransformerConfig& config, const std::filesystem::path& file);

void write_model_shape(const std::filesystem::path& path, TransformerConfig config);
TransformerConfig read_model_shape(const std::filesystem::path& path);

}  // namespace hs
