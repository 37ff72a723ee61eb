// The files of a checkpoint that describe and hold its model. model.json has the model's shape, its
// family's own settings, and its labels.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/tensor.h"
#include "halfstep/tokenizer.h"
#include "halfstep/transformer_config.h"
#include "src/formats/checkpoint.h"

namespace hs {

/// `labels` names the config's; by default they are LABEL_0 and so on.
void write_model_shape(const std::filesystem::path& path, TransformerConfig config,
                       const std::vector<std::string>& labels = {});
TransformerConfig read_model_shape(const std::filesystem::path& path);
std::vector<std::string> read_model_labels(const std::filesystem::path& path);

/// Overwrites `weights`, which must be just those that the checkpoint holds.
void read_exactly(const Checkpoint& checkpoint, const std::vector<NamedTensor>& weights);

std::optional<Tokenizer> tokenizer_in(const Checkpoint& checkpoint);

}  // namespace hs
