#pragma once

#include "models/shared/decoder_family.h"

namespace hs {

/// What transformers takes for a key that config.json leaves out.
struct LlamaDefaults {
  int64_t vocab_size = 32000;
  int64_t dim = 4096;
  int64_t layers = 32;
  int64_t heads = 32;
  int64_t kv_heads = 0;  // 0 for `heads`
  int64_t head_dim = 0;  // 0 for the width over the heads
  int64_t mlp_dim = 11008;
  int64_t max_seq_len = 2048;
  float rope_base = 10000;
  bool tie_embeddings = false;
};

/// What the families that are laid out as Llama is have in common.
class LlamaStyle : public DecoderFamily {
 public:
  DropoutRates read_dropout(const JsonInput& json) const override;
  NameMap names(const TransformerConfig& config) const override;
  std::string whole_name(std::string stored) const override {
    return with_prefix("model.", stored);
  }

 protected:
  /// With no bias.
  static TransformerConfig read_llama_keys(const JsonInput& json, const LlamaDefaults& defaults);
  /// Without the keys for biases. The names of transformers' classes start with `classes`.
  static Json write_llama_keys(const TransformerConfig& config, const std::string& classes);

  /// The same with `attention_bias` and `mlp_bias`.
  static TransformerConfig read_with_biases(const JsonInput& json, const LlamaDefaults& defaults);
  static Json write_with_biases(const TransformerConfig& config, const std::string& classes);
};

}  // namespace hs
