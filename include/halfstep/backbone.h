#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/batch.h"
#include "halfstep/lora.h"
#include "halfstep/transformer_config.h"
#include "halfstep/transformer_layers.h"

namespace [[gnu::visibility("default")]] hs {

/// A model of any family: tokens in, hidden states out. Its head gives a logit for each token of
/// the vocabulary or, if the config has `labels`, for each of those. Copies share their weights.
/// The headers of TinyTransformer, Bert and T5 list the tensors that each reads from a batch.
class Backbone {
 public:
  virtual ~Backbone() = default;

  /// [batch, length, dim]; an encoder-decoder gives its encoder's. Those of padding mean nothing.
  virtual Tensor hidden_states(const Batch& batch) const = 0;
  /// [batch, labels] with labels, [batch, length, labels] for tags, and otherwise [batch, length,
  /// vocab_size].
  Tensor logits(const Batch& batch) const;
  /// The mean cross-entropy for int32 targets. With one label, it is the mean squared error for
  /// floating-point targets [batch]. With several, it is the binary cross-entropy for ones and
  /// zeros [batch, labels].
  Tensor loss(const Batch& batch) const;
  /// The head's last layer, and what it reads.
  const Linear& head() const;
  virtual Tensor head_inputs(const Batch& batch) const = 0;

  /// Freezes the model's weights, but for a head for labels, and adds LoRA adapters that start with
  /// no effect. `scope` is the one that the model was made under. Its copies get them too.
  void add_adapters(const Scope& scope, const LoraOptions& options);

  /// Adds int32 ids [length] or [batch, length] to the sequences in `cache`, and returns the logits
  /// [vocab_size] or [batch, vocab_size] of the tokens after them. The model must be causal.
  Tensor next_logits(const Tensor& ids, KvCache& cache) const;
  /// The same for ids [1] or [batch, 1], each at its own of the int32 `positions`. These are read
  /// on the device, so one Graph serves every token. The caller counts: `cache.length()` stays.
  Tensor next_logits_at(const Tensor& ids, const Tensor& positions, KvCache& cache) const;
  /// Clears `cache` and puts the encoder's states for `sources` there, for a decoder to attend to.
  void read_sources(const Batch& sources, KvCache& cache) const;
  /// What the head reads for ids [batch, length], after the tokens in the cache of `inputs`.
  virtual Tensor decode(const Tensor& ids, const AttentionInputs& inputs) const;
  /// The first id that an encoder-decoder's decoder reads. Nothing for a model of another kind.
  virtual std::optional<int32_t> start_token() const { return std::nullopt; }

  const TransformerConfig& config() const { return config_; }
  const Context& context() const { return context_; }
  /// Tells a cache that is this model's from one that is not.
  const std::shared_ptr<const void>& identity() const { return identity_; }

 protected:
  Backbone(const Scope& scope, TransformerConfig config);
  Backbone(const Backbone&) = default;
  Backbone& operator=(const Backbone&) = default;

  static Scope body_of(const Scope& scope) { return scope.owned_by(Owner::body); }
  /// Throws InputError for an extra that is meant for a model but is none of `taken`, such as
  /// "attention_mask". Those with other names are the program's own.
  static void require_extras(const Batch& batch, const char* who,
                             const std::vector<std::string>& taken);
  /// A head over the vocabulary, which is `tokens` if the config ties them.
  void add_token_head(const Scope& scope, const Embedding& tokens, bool bias);
  void add_classifier(const Scope& scope, bool bias);

 private:
  /// Makes an empty cache this model's, and returns the rows of `ids`.
  int64_t claim(KvCache& cache, const Tensor& ids) const;
  Tensor logits_after(const Tensor& ids, const Tensor& positions, const Tensor& lengths,
                      KvCache& cache) const;

  TransformerConfig config_;
  Context context_;
  std::string prefix_;
  std::optional<Linear> head_;
  std::shared_ptr<const void> identity_ = std::make_shared<char>();
};

/// The last layer of a head for labels, which other labels replace.
inline constexpr const char* kClassifier = "classifier";

/// A new model of the config's family, with random weights.
std::shared_ptr<Backbone> make_model(const Scope& scope, const TransformerConfig& config,
                                     const std::optional<LoraOptions>& lora = {});

}  // namespace hs
