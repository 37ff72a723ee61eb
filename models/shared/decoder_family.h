#pragma once

#include "models/shared/family.h"

namespace hs {

/// What the `model` keys say of each block of a TinyTransformer.
BlockOptions block_options(const TransformerConfig& config);

/// A family that TinyTransformer builds. It overrides what its layers do differently.
class DecoderFamily : public Family {
 public:
  std::shared_ptr<Backbone> build(const Scope& scope, const TransformerConfig& config) const final;

  /// The norm after the blocks has the options of the first block's.
  virtual BlockOptions options_of(const TransformerConfig& config, int64_t /*layer*/) const {
    return block_options(config);
  }
  virtual Block make_block(const Scope& scope, const TransformerConfig& config,
                           int64_t layer) const {
    return PreNormBlock{scope, options_of(config, layer)};
  }
  /// What the token embeddings, and the logits over the vocabulary, are multiplied by.
  virtual float embedding_scale(const TransformerConfig& /*config*/) const { return 1; }
  virtual float logit_scale() const { return 1; }

 protected:
  /// What transformers calls the head for labels.
  static constexpr const char* kTheirClassifier = "score";

  /// `stored` with the `prefix` that all tensors have but the heads'.
  static std::string with_prefix(const std::string& prefix, const std::string& stored);
};

}  // namespace hs
