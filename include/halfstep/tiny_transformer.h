#pragma once

#include <optional>
#include <vector>

#include "halfstep/batch.h"
#include "halfstep/nn.h"
#include "halfstep/transformer_config.h"

namespace hs {

/// A pre-norm Transformer over token ids, initialized as GPT-2 is.
class TinyTransformer {
 public:
  explicit TinyTransformer(Parameters& parameters, const TransformerConfig& config = {});

  /// Logits [batch, length, vocab_size] for int32 ids [batch, length].
  Tensor operator()(const Tensor& ids) const;

  /// The mean cross-entropy.
  Tensor loss(const Batch& batch) const;

 private:
  struct Block {
    FusedNorm norm1;
    Linear qkv;
    Linear proj;
    FusedNorm norm2;
    Linear up;
    Linear down;
  };

  static std::vector<Block> make_blocks(Parameters& parameters, const TransformerConfig& config);
  Tensor embed(const Tensor& ids) const;

  TransformerConfig config_;
  Embedding tokens_;
  std::optional<Embedding> positions_;
  std::vector<Block> blocks_;
  FusedNorm norm_;
  std::optional<Linear> head_;
};

}  // namespace hs
