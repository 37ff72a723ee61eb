#pragma once

#include <optional>
#include <vector>

#include "halfstep/batch.h"
#include "halfstep/nn.h"
#include "halfstep/transformer_config.h"

namespace hs {

#pragma GCC visibility push(default)

/// BERT, DistilBERT or RoBERTa: a post-norm encoder, with a head for classification if the config
/// has `labels`. It always has LayerNorm, biases and learned positions, and is never causal.
class Bert {
 public:
  Bert(Parameters& parameters, const TransformerConfig& config);

  /// As TinyTransformer's. The head's layers, "pooler" and "classifier", are not frozen.
  void add_adapters(Parameters& parameters, const LoraOptions& options);

  // These read ids [batch, length] from the batch's inputs, and any of three int32 extras:
  // "lengths" [batch], as in AttentionMask; "token_types" [batch, length], which are by default 0;
  // and "positions" [batch, length], which by default count from the config's `first_position`.

  /// [batch, length, dim]. Those of padding mean nothing.
  Tensor hidden_states(const Batch& batch) const;
  /// [batch, labels]
  Tensor logits(const Batch& batch) const;
  /// The mean cross-entropy, for int32 targets [batch].
  Tensor loss(const Batch& batch) const;

  const TransformerConfig& config() const { return config_; }
  const Context& context() const { return tokens_.weight.context(); }

 private:
  /// The tokens whose states are wanted.
  enum class Outputs : uint8_t { all, first };

  struct Block {
    /// Takes and returns the residual stream, and the same in the type of the matmuls.
    std::vector<Tensor> operator()(const TransformerConfig& c, const std::vector<Tensor>& stream,
                                   const AttentionMask& mask, Outputs outputs) const;

    Linear qkv;
    Linear proj;
    FusedLayerNorm norm1;
    Mlp mlp;
    FusedLayerNorm norm2;
  };

  struct Head {
    Linear pooler;
    Linear classifier;
  };

  Tensor embed(const Batch& batch) const;
  Tensor encode(const Batch& batch, Outputs outputs) const;
  Tensor pool(const Batch& batch) const;
  const Head& head() const;

  TransformerConfig config_;
  Embedding tokens_;
  Embedding positions_;
  std::optional<Embedding> types_;
  FusedLayerNorm norm_;
  std::vector<Block> blocks_;
  std::optional<Head> head_;
};

#pragma GCC visibility pop

}  // namespace hs
