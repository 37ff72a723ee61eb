#pragma once

#include <optional>
#include <vector>

#include "halfstep/batch.h"
#include "halfstep/nn.h"
#include "halfstep/transformer_config.h"

namespace hs {

/// The keys and values of the tokens that a TinyTransformer has read so far.
class KvCache {
 public:
  /// For one sequence of up to `capacity` tokens.
  explicit KvCache(int64_t capacity) : capacity_(capacity) {}

  int64_t length() const { return length_; }
  void clear() { length_ = 0; }

 private:
  friend class TinyTransformer;

  int64_t capacity_;
  int64_t length_ = 0;
  std::vector<Tensor> layers_;
};

/// A pre-norm Transformer over token ids, initialized as GPT-2 is.
class TinyTransformer {
 public:
  explicit TinyTransformer(Parameters& parameters, const TransformerConfig& config = {});

  /// Logits [batch, length, vocab_size] for int32 ids [batch, length].
  Tensor operator()(const Tensor& ids) const;

  /// The mean cross-entropy.
  Tensor loss(const Batch& batch) const;

  /// Adds int32 ids [length] to the sequence in `cache`, and returns the logits [vocab_size] of the
  /// token after them. The model must be causal.
  Tensor next_logits(const Tensor& ids, KvCache& cache) const;

  const TransformerConfig& config() const { return config_; }
  const Context& context() const { return tokens_.weight.context(); }

 private:
  struct Block {
    /// Takes and returns the residual stream, and a branch that is still to be added to it.
    std::vector<Tensor> operator()(const TransformerConfig& c, const std::vector<Tensor>& stream,
                                   const Tensor& cache, int64_t past) const;

    FusedNorm norm1;
    Linear qkv;
    Linear proj;
    FusedNorm norm2;
    Linear up;
    Linear down;
  };

  static std::vector<Block> make_blocks(Parameters& parameters, const TransformerConfig& config);
  Tensor embed(const Tensor& ids, int64_t past) const;
  /// What the head reads.
  Tensor features(const Tensor& ids, const KvCache* cache = nullptr) const;

  TransformerConfig config_;
  Embedding tokens_;
  std::optional<Embedding> positions_;
  std::vector<Block> blocks_;
  FusedNorm norm_;
  Tensor head_weight_;
  Tensor head_bias_;
};

}  // namespace hs
