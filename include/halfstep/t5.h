#pragma once

#include <memory>

#include "halfstep/backbone.h"
#include "halfstep/generate.h"

namespace [[gnu::visibility("default")]] hs {

struct T5Config {
  /// The TransformerConfig's `layers` counts those of the encoder.
  int64_t decoder_layers = 0;
  /// The buckets of the position bias, and the distance from which all share the last one.
  int64_t position_buckets = 32;
  int64_t max_distance = 128;
  /// The token that the decoder reads first.
  int64_t start_token = 0;
  /// The head's input is divided by sqrt(dim), as in the original but not in Flan-T5.
  bool scale_head = false;
};

/// The `family` of a TransformerConfig, for a T5 that is not loaded from a folder.
std::shared_ptr<const Family> t5_family(const T5Config& config);
/// Throws InputError for the config of another family.
T5Config t5_config_of(const TransformerConfig& config);

/// T5 or Flan-T5: a pre-norm encoder and decoder. It always has RMSNorm, no biases in its layers,
/// and a bias on attention's scores in place of positions.
///
/// It reads the source's ids [batch, length] from a batch's inputs, and the int32 extra "lengths"
/// [batch] if there is padding. The decoder reads the extra "decoder_inputs"
/// [batch, target length]: the `start_token`, and then each target but the last.
class T5 : public Backbone {
 public:
  T5(const Scope& scope, const TransformerConfig& config);

  Tensor hidden_states(const Batch& batch) const override;
  Tensor head_inputs(const Batch& batch) const override;
  Tensor decode(const Tensor& ids, const AttentionInputs& inputs) const override;
  std::optional<int32_t> start_token() const override { return own_.start_token; }

 private:
  /// The encoder or the decoder.
  struct Half {
    Embedding position_bias;
    /// For each distance from a query to a key, from -max_distance to max_distance.
    Tensor buckets;
    Stack blocks;
    FusedRMSNorm norm;
  };

  Half make_half(const Scope& scope, bool is_decoder) const;
  Tensor run(const Half& half, const Tensor& ids, AttentionInputs inputs) const;

  T5Config own_;
  float stream_scale_;
  Embedding tokens_;
  Half encoder_;
  Half decoder_;
};

}  // namespace hs
