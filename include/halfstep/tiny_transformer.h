#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "halfstep/batch.h"
#include "halfstep/nn.h"
#include "halfstep/transformer_config.h"

namespace hs {

#pragma GCC visibility push(default)

/// The keys and values of the tokens that a TinyTransformer has read so far. A copy has its own,
/// so the two can go on differently. Until it is cleared, no other model can use it.
class KvCache {
 public:
  /// For one sequence of up to `capacity` tokens.
  explicit KvCache(int64_t capacity) : capacity_(capacity) {}
  KvCache(const KvCache& other);
  KvCache& operator=(const KvCache& other) { return *this = KvCache{other}; }
  KvCache(KvCache&& other) noexcept = default;
  KvCache& operator=(KvCache&& other) noexcept = default;
  ~KvCache() = default;

  int64_t length() const { return length_; }
  void clear() { length_ = 0; }

 private:
  friend class TinyTransformer;

  int64_t capacity_;
  int64_t length_ = 0;
  std::vector<Tensor> layers_;
  std::shared_ptr<const void> model_;
};

/// A pre-norm Transformer over token ids, initialized as GPT-2 is.
class TinyTransformer {
 public:
  explicit TinyTransformer(Parameters& parameters, const TransformerConfig& config = {});

  /// Freezes the model's `parameters`, and adds LoRA adapters to them, which start with no effect.
  /// They are named as blocks.0.attn.q.lora_a is. Earlier copies of the model do not get them.
  void add_adapters(Parameters& parameters, const LoraOptions& options);

  /// Logits [batch, length, vocab_size] for int32 ids [batch, length].
  Tensor operator()(const Tensor& ids) const;

  // These read the ids from the batch's inputs, and any of three int32 extras: "lengths" [batch]
  // and "documents" [batch, length], as in AttentionMask, and "positions" [batch, length].

  /// [batch, length, dim]: what the head reads.
  Tensor hidden_states(const Batch& batch) const;
  Tensor logits(const Batch& batch) const;
  /// The mean cross-entropy.
  Tensor loss(const Batch& batch) const;

  /// Adds int32 ids [length] to the sequence in `cache`, and returns the logits [vocab_size] of the
  /// token after them. The model must be causal.
  Tensor next_logits(const Tensor& ids, KvCache& cache) const;
  /// The same for one `id` at a `position`, both int32 [1]. The position is read on the device, so
  /// one Graph serves every token. It is for the caller to count, since `cache.length()` stays.
  Tensor next_logits_at(const Tensor& id, const Tensor& position, KvCache& cache) const;

  const TransformerConfig& config() const { return config_; }
  const Context& context() const { return tokens_.weight.context(); }

 private:
  /// Where a block's tokens stand, and which they see.
  struct Placement {
    Tensor positions{};
    AttentionMask mask{};
    Tensor cache{};
    int64_t past = 0;
  };

  struct Block {
    /// Takes and returns the residual stream, and a branch that is still to be added to it.
    std::vector<Tensor> operator()(const TransformerConfig& c, const std::vector<Tensor>& stream,
                                   const Placement& at) const;
    Tensor attend(const TransformerConfig& c, const Tensor& x, const Placement& at) const;

    FusedNorm norm1;
    Linear qkv;
    std::optional<FusedNorm> q_norm;
    std::optional<FusedNorm> k_norm;
    Linear proj;
    FusedNorm norm2;
    Mlp mlp;
  };

  static std::vector<Block> make_blocks(Parameters& parameters, const TransformerConfig& config);
  Tensor embed(const Tensor& ids, const Placement& at) const;
  Tensor run_blocks(const Tensor& ids, Placement at, const KvCache* cache = nullptr) const;
  void claim(KvCache& cache) const;

  /// Copies of a model share it, as they do its weights.
  std::shared_ptr<const void> identity_ = std::make_shared<char>();
  TransformerConfig config_;
  Embedding tokens_;
  std::optional<Embedding> positions_;
  std::vector<Block> blocks_;
  FusedNorm norm_;
  Linear head_;
};

#pragma GCC visibility pop

}  // namespace hs
