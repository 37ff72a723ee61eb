// The files of a Hugging Face folder, and how they are read.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "halfstep/parameters.h"
#include "halfstep/saved_model.h"
#include "halfstep/tokenizer.h"
#include "halfstep/transformer_config.h"

namespace hs::hugging_face {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kPeftConfigFile = "adapter_config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";

/// The names of the folder's one safetensors file, or of its shards.
std::set<std::string> weight_files(const std::filesystem::path& folder);

/// Throws InputError unless the folder also has the tensors of that config, by their headers.
TransformerConfig read_config(const std::filesystem::path& folder);

/// What transformers calls a label that has no name.
inline std::string unnamed_label(int64_t index) { return "LABEL_" + std::to_string(index); }

/// The names of the `count` labels of the folder's head.
std::vector<std::string> read_labels(const std::filesystem::path& folder, int64_t count);

WeightMismatch mismatch(const std::filesystem::path& folder, const TransformerConfig& config,
                        bool has_new_classifier);

void load_weights(const std::filesystem::path& folder, const TransformerConfig& config,
                  bool has_new_classifier, const Parameters& parameters);

/// With the files that came with it, and a tokenizer_config.json that makes transformers use it as
/// it is.
void write_tokenizer(const std::filesystem::path& folder, const Tokenizer& tokenizer,
                     const TransformerConfig& config);

}  // namespace hs::hugging_face
