#pragma once

#include <optional>

#include "halfstep/backbone.h"

namespace [[gnu::visibility("default")]] hs {

/// A pre-norm Transformer over token ids, initialized as GPT-2 is. It builds every family of
/// decoders. With `labels`, its head reads the last real token of each row.
///
/// It reads ids [batch, length] from a batch's inputs, and any of three int32 extras: "lengths"
/// [batch] and "documents" [batch, length], as in AttentionMask, and "positions" [batch, length].
class TinyTransformer : public Backbone {
 public:
  explicit TinyTransformer(const Scope& scope, const TransformerConfig& config = {});

  /// Logits [batch, length, vocab_size] for int32 ids [batch, length].
  Tensor operator()(const Tensor& ids) const { return logits({ids}); }
  Tensor hidden_states(const Batch& batch) const override;
  Tensor head_inputs(const Batch& batch) const override;
  Tensor decode(const Tensor& ids, const AttentionInputs& inputs) const override;

 private:
  Tensor embed(const Tensor& ids, const AttentionInputs& inputs) const;
  Tensor run_blocks(const Tensor& ids, const AttentionInputs& inputs) const;

  Embedding tokens_;
  std::optional<Embedding> positions_;
  Stack blocks_;
  FusedNorm norm_;
};

}  // namespace hs
