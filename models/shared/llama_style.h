#pragma once

#include "models/shared/decoder_family.h"
#include "models/shared/rope_config.h"
#include "models/shared/windows.h"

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
  float norm_eps = 1e-6F;
  int64_t original_length = 0;  // of a scaled RoPE; 0 if the family has no default
  bool has_partial_rope = false;
};

/// What the families that are laid out as Llama is have in common.
class LlamaStyle : public DecoderFamily {
 public:
  DropoutRates read_dropout(const JsonInput& json) const override;
  NameMap names(const TransformerConfig& config) const override;
  std::string whole_name(std::string stored) const override {
    return with_prefix("model.", stored);
  }
  ModelInputs inputs() const override;
  BlockOptions options_of(const TransformerConfig& config, int64_t layer) const override;
  Json settings() const override;
  void read_settings(const JsonInput& json) override;

 protected:
  /// With no bias, and without the keys for the activation and for RoPE.
  static TransformerConfig read_llama_sizes(const JsonInput& json, const LlamaDefaults& defaults);
  static Json write_llama_sizes(const TransformerConfig& config, const std::string& classes);

  /// The same with those keys. The names of transformers' classes start with `classes`.
  TransformerConfig read_llama_keys(const JsonInput& json, const LlamaDefaults& defaults);
  Json write_llama_keys(const TransformerConfig& config, const std::string& classes) const;

  /// The same with `attention_bias` and `mlp_bias`.
  TransformerConfig read_with_biases(const JsonInput& json, const LlamaDefaults& defaults);
  Json write_with_biases(const TransformerConfig& config, const std::string& classes) const;

  /// It goes into the config if it can, and otherwise stays here.
  void set_rope(const RopeConfig& rope, TransformerConfig& config);
  RopeConfig rope_of(const TransformerConfig& config) const;
  /// Whether the `model` keys describe its attention in full.
  bool has_plain_attention() const { return !own_rope_ && !windows.any(); }

  Windows windows;

 private:
  std::optional<RopeConfig> own_rope_;
};

}  // namespace hs
