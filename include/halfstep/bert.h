#pragma once

#include <memory>
#include <optional>

#include "halfstep/backbone.h"

namespace [[gnu::visibility("default")]] hs {

struct BertConfig {
  enum class Variant : uint8_t { bert, distilbert, roberta, xlm_roberta };

  Variant variant = Variant::bert;
  /// The rows of the embedding of token types; 0 for none.
  int64_t token_types = 0;
  /// The row of the position embedding that the first token gets. RoBERTa's is 2.
  int64_t first_position = 0;
};

/// The `family` of a TransformerConfig, for a BERT that is not loaded from a folder.
std::shared_ptr<const Family> bert_family(const BertConfig& config);
/// Throws InputError for the config of another family.
BertConfig bert_config_of(const TransformerConfig& config);

/// BERT, DistilBERT or RoBERTa: a post-norm encoder. With `labels`, its head reads the first token
/// of each row, or every token for tags. It always has LayerNorm, biases and learned positions, and
/// is never causal.
///
/// It reads ids [batch, length] from a batch's inputs, and any of three int32 extras: "lengths"
/// [batch], as in AttentionMask; "token_types" [batch, length], which are by default 0; and
/// "positions" [batch, length], which by default count from `first_position`.
class Bert : public Backbone {
 public:
  Bert(const Scope& scope, const TransformerConfig& config);

  Tensor hidden_states(const Batch& batch) const override;
  Tensor head_inputs(const Batch& batch) const override;

 private:
  Tensor embed(const Batch& batch) const;
  Tensor encode(const Batch& batch, bool only_first_token) const;

  BertConfig own_;
  Embedding tokens_;
  Embedding positions_;
  FusedLayerNorm norm_;
  std::optional<Embedding> types_;
  Stack blocks_;
  std::optional<Linear> pooler_;
};

}  // namespace hs
