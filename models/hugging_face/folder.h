// The files of a Hugging Face folder, and how they are read.
#pragma once

#include <filesystem>

#include "halfstep/parameters.h"
#include "halfstep/transformer_config.h"

namespace hs::hugging_face {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kWeightsFile = "model.safetensors";

/// Throws InputError unless the folder also has the tensors of that config, by their headers.
TransformerConfig read_config(const std::filesystem::path& folder);

void load_weights(const std::filesystem::path& folder, const TransformerConfig& config,
                  const Parameters& parameters);

}  // namespace hs::hugging_face
