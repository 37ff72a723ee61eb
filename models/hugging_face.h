// How a TinyTransformer is spelled as a GPT-2 or a Llama of the transformers package.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "halfstep/parameters.h"
#include "halfstep/transformer_config.h"

namespace hs::hugging_face {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kHead = "lm_head.weight";

/// The other architecture, GPT-2, has no rotary positions.
inline bool is_llama(const TransformerConfig& config) { return config.position == Position::rope; }

/// One of their tensors: rows [first_row, first_row + shape[0]) of one of ours.
struct Link {
  std::string theirs;
  std::string ours;
  Shape shape;  // in our orientation
  int64_t first_row = 0;
  bool transposed = false;  // GPT-2 stores linear weights as [in, out]
};

/// Every tensor of their model, the token embedding first. GPT-2 has biases and positions even
/// where `config` does not.
std::vector<Link> links_of(const TransformerConfig& config);

/// What their names start with, but for the head's.
inline std::string prefix_of(const TransformerConfig& config) {
  return is_llama(config) ? "model." : "transformer.";
}

TransformerConfig read_config(const std::filesystem::path& folder);

/// Throws InputError unless the folder has the tensors of `config`. It reads only the headers.
void check_weights(const std::filesystem::path& folder, const TransformerConfig& config);

void load_weights(const std::filesystem::path& folder, const TransformerConfig& config,
                  const Parameters& parameters);

}  // namespace hs::hugging_face
