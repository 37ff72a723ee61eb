#pragma once

#include "models/hugging_face/family.h"

namespace hs::hugging_face {

extern const Family kLlama;

// What the families that are laid out as Llama is have in common.

inline constexpr const char* kLlamaPrefix = "model.";

/// What transformers takes for a key that config.json leaves out.
struct LlamaDefaults {
  int64_t vocab_size = 32000;
  int64_t mlp_dim = 11008;
  int64_t max_seq_len = 2048;
  int64_t head_dim = 0;  // 0 for the width over the heads
};

/// With no bias.
TransformerConfig read_llama_config(const JsonInput& json, const LlamaDefaults& defaults);
std::vector<Link> llama_links(const TransformerConfig& config);
/// Without the keys for biases.
Json write_llama_config(const TransformerConfig& config, const char* architecture);

}  // namespace hs::hugging_face
