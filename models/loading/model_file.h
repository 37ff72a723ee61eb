// A checkpoint's model.json: the model's shape, its family's own settings, and its labels.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "halfstep/transformer_config.h"

namespace hs {

/// `labels` names the config's; by default they are LABEL_0 and so on.
void write_model_shape(const std::filesystem::path& path, TransformerConfig config,
                       const std::vector<std::string>& labels = {});
TransformerConfig read_model_shape(const std::filesystem::path& path);
std::vector<std::string> read_model_labels(const std::filesystem::path& path);

}  // namespace hs
