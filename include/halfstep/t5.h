#pragma once

#include <optional>
#include <vector>

#include "halfstep/batch.h"
#include "halfstep/generate.h"
#include "halfstep/nn.h"
#include "halfstep/transformer_config.h"

namespace hs {

#pragma GCC visibility push(default)

/// T5 or Flan-T5: a pre-norm encoder and decoder. It always has RMSNorm, no biases in its layers,
/// and a bias on attention's scores in place of positions.
class T5 {
 public:
  class Decoder;

  T5(Parameters& parameters, const TransformerConfig& config);

  /// As TinyTransformer's. The targets q, k, v and o take in those of cross-attention.
  void add_adapters(Parameters& parameters, const LoraOptions& options);

  // These read the source's ids [batch, length] from the batch's inputs, and the int32 extra
  // "lengths" [batch] if there is padding. The decoder reads the extra "decoder_inputs"
  // [batch, target length]: the config's `start_token`, and then each target but the last.

  /// The encoder's, [batch, length, dim]. Those of padding mean nothing.
  Tensor hidden_states(const Batch& batch) const;
  /// [batch, target length, vocab_size]
  Tensor logits(const Batch& batch) const;
  /// The mean cross-entropy.
  Tensor loss(const Batch& batch) const;

  const TransformerConfig& config() const { return config_; }
  const Context& context() const { return tokens_.weight.context(); }

 private:
  /// What one block of a Decoder has seen.
  struct Cache {
    Tensor keys{};
    Tensor values{};
    Tensor source_keys{};
    Tensor source_values{};
  };

  /// What a stack's tokens attend to.
  struct Sight {
    AttentionOptions options{};
    AttentionMask mask{};
    Tensor source{};
    Tensor source_lengths{};
    /// For a Decoder: 1 at the new token's place in the cache, and 0 elsewhere.
    Tensor newest{};
  };

  struct CrossAttention {
    Tensor attend(const Tensor& x, const Sight& sight, Cache* cache) const;

    FusedRMSNorm norm;
    Linear q;
    Linear k;
    Linear v;
    Linear proj;
  };

  struct Block {
    /// Takes and returns the residual stream, and a branch that is still to be added to it.
    std::vector<Tensor> operator()(const std::vector<Tensor>& stream, const Sight& sight,
                                   Cache* cache) const;
    Tensor attend(const Tensor& x, const Sight& sight, Cache* cache) const;

    FusedRMSNorm norm1;
    Linear qkv;
    Linear proj;
    std::optional<CrossAttention> cross;
    FusedRMSNorm norm2;
    Mlp mlp;
    float stream_scale;
  };

  struct Stack {
    /// [heads, queries, keys], for the queries from position `first` on.
    Tensor bias(int64_t first, int64_t queries, int64_t keys) const;

    Embedding position_bias;
    /// For each distance from a query to a key, from -max_distance to max_distance.
    Tensor buckets;
    std::vector<Block> blocks;
    FusedRMSNorm norm;
  };

  Stack make_stack(Parameters& parameters, bool is_decoder) const;
  AttentionOptions attention_options(bool causal) const;
  Tensor run(const Stack& stack, const Tensor& ids, const Sight& sight,
             std::vector<Cache>* caches = nullptr) const;
  Tensor decode(const Batch& batch) const;
  Tensor for_head(const Tensor& x) const;

  TransformerConfig config_;
  float stream_scale_;
  Embedding tokens_;
  Stack encoder_;
  Stack decoder_;
  Linear head_;
};

/// Runs the decoder a token at a time. The encoder runs once, and the keys and values of the source
/// and of the earlier tokens are kept. A copy goes on by itself.
class T5::Decoder {
 public:
  Decoder(T5 model, const Batch& sources);

  /// Adds one of the int32 `ids` [batch] to each sequence, and returns the logits
  /// [batch, vocab_size] of the tokens after them. The first ids are the config's `start_token`.
  Tensor next_logits(const Tensor& ids);

 private:
  T5 model_;
  Sight sight_;
  std::vector<Cache> caches_;
  int64_t length_ = 0;
};

/// The tokens that the model writes for each of `sources`, under the caller's Autocast. The sources
/// go through it as one batch, and each gets what it would get alone.
std::vector<std::vector<int32_t>> generate_answers(const T5& model,
                                                   const std::vector<std::vector<int32_t>>& sources,
                                                   const GenerateOptions& options = {});

#pragma GCC visibility pop

}  // namespace hs
