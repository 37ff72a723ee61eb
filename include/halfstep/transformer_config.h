#pragma once

#include <cstdint>
#include <vector>

#include "halfstep/nn.h"

namespace hs {

#pragma GCC visibility push(default)

enum class Position : uint8_t { learned, none, rope };

/// Which class builds a model: TinyTransformer, Bert or T5.
enum class Architecture : uint8_t { tiny_transformer, bert, distilbert, roberta, xlm_roberta, t5 };

constexpr bool is_bert(Architecture architecture) {
  return architecture != Architecture::tiny_transformer && architecture != Architecture::t5;
}

/// The `model` keys of a config, with the same defaults.
struct TransformerConfig {
  int64_t vocab_size = 2000;
  int64_t dim = 256;
  int64_t layers = 4;
  int64_t heads = 4;
  int64_t kv_heads = 0;  ///< 0 for `heads`; fewer make grouped-query attention
  int64_t mlp_dim = 0;   ///< 0 for 4 * dim
  NormKind norm = NormKind::layernorm;
  float norm_eps = 1e-5F;
  Activation activation = Activation::gelu;
  Position position = Position::learned;
  float rope_base = 10000;
  int64_t max_seq_len = 128;  ///< the number of learned positions, and generation's window
  bool causal = true;
  bool bias = true;
  bool tie_embeddings = false;
  float dropout = 0;
  /// Saves only each block's input for backward, and runs the block again there.
  bool recompute = false;
  int64_t head_dim = 0;  ///< 0 for dim / heads
  /// An RMSNorm over each head of the queries and the keys, as in Qwen3.
  bool qk_norm = false;
  /// The projection to queries, keys and values has a bias even without `bias`, as in Qwen2.
  bool qkv_bias = false;
  RopeScaling rope_scaling{};

  // The rest are no keys. A run takes them from the model that it starts from.

  Architecture architecture = Architecture::tiny_transformer;
  /// BERT: the rows of the embedding of token types; 0 for none.
  int64_t token_types = 0;
  /// BERT: the row of the position embedding that the first token gets. RoBERTa's is 2.
  int64_t first_position = 0;
  /// BERT: the classes of its head; 0 for no head.
  int64_t labels = 0;
  /// T5: `layers` counts those of the encoder.
  int64_t decoder_layers = 0;
  /// T5: the buckets of its position bias, and the distance from which all share the last one.
  int64_t position_buckets = 32;
  int64_t max_distance = 128;
  /// T5: the token that the decoder reads first.
  int64_t start_token = 0;
  /// T5: the head's input is divided by sqrt(dim), as in the original but not in Flan-T5.
  bool scale_head = false;

  int64_t mlp_width() const { return mlp_dim != 0 ? mlp_dim : 4 * dim; }
  int64_t kv_head_count() const { return kv_heads != 0 ? kv_heads : heads; }
  int64_t head_width() const { return head_dim != 0 ? head_dim : dim / heads; }
  /// Of all the queries of one token.
  int64_t query_width() const { return head_width() * heads; }
  /// Of all the keys of one token, or all its values.
  int64_t kv_width() const { return head_width() * kv_head_count(); }
};

/// The linear layers of a Transformer, or the parts of a fused one, that can take an adapter.
enum class LoraTarget : uint8_t { q, k, v, qkv, o, gate, up, down, head };

/// The `lora` keys of a config.
struct LoraOptions {
  int64_t rank = 16;
  /// An adapter's scale is alpha / rank. 0 stands for 2 * rank.
  float alpha = 0;
  float dropout = 0;
  /// Empty for every linear layer of the blocks.
  std::vector<LoraTarget> targets{};

  float effective_alpha() const { return alpha != 0 ? alpha : 2 * static_cast<float>(rank); }
  float scale() const { return effective_alpha() / static_cast<float>(rank); }
};

#pragma GCC visibility pop

}  // namespace hs
