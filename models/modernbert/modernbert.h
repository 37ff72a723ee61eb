#pragma once

#include "halfstep/backbone.h"
#include "models/shared/windows.h"

namespace hs {

/// The config's `rope_base` is that of the layers which see everything.
struct ModernBertConfig {
  Windows windows;
  float local_rope_base = 0;
  bool attention_bias = false;
  bool mlp_bias = false;
  bool norm_bias = false;
  bool classifier_bias = false;
  /// Whether a head for a sequence reads the mean of its tokens, and not the first.
  bool pools_mean = false;
};

/// A pre-norm encoder with RoPE and a gated MLP, most of whose layers see a window on both sides.
/// It reads ids [batch, length] from a batch's inputs, and the int32 extra "lengths" [batch].
class ModernBert : public Backbone {
 public:
  ModernBert(const Scope& scope, const TransformerConfig& config, const ModernBertConfig& own);

  Tensor hidden_states(const Batch& batch) const override;
  Tensor head_inputs(const Batch& batch) const override;

 private:
  struct Pooler {
    Linear dense;
    FusedLayerNorm norm;
  };

  Embedding tokens_;
  FusedLayerNorm token_norm_;
  Stack blocks_;
  FusedLayerNorm norm_;
  std::optional<Pooler> pooler_;
  bool pools_mean_;
};

}  // namespace hs
