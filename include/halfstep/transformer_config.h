#pragma once

#include <cstdint>
#include <memory>

#include "halfstep/lora.h"
#include "halfstep/nn.h"

namespace hs {
class Family;
struct FolderSettings;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

enum class Position : uint8_t { learned, none, rope };

enum class ModelKind : uint8_t { decoder, encoder, encoder_decoder };

/// What a head for labels says.
enum class HeadKind : uint8_t {
  one_label,       ///< one of them for a sequence or, if there is only one, a number
  several_labels,  ///< any of them for a sequence
  tags,            ///< one of them for each token
};

/// What those who make a model's batches need to know of it.
struct ModelInputs {
  ModelKind kind = ModelKind::decoder;
  /// How many types of token it tells apart; 0 if it reads none.
  int64_t token_types = 0;
  /// The position of the first token. RoBERTa's is 2.
  int64_t first_position = 0;
  /// The token that an encoder-decoder's decoder reads first.
  int64_t start_token = 0;
  /// When a text grows past so many tokens, LongRoPE changes all its keys. 0 for any other model.
  int64_t short_length = 0;
};

/// A model has those that transformers' model of its family has.
struct DropoutRates {
  float embedding = 0;
  float attention = 0;  ///< on the attention weights
  float residual = 0;   ///< on each branch
  float classifier = 0;
};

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

  // These are no keys. A run takes them from the model that it starts from, from its task and from
  // its memory.

  /// The outputs of a head for labels: its classes, or 1 for a number. 0 for none.
  int64_t labels = 0;
  /// A published family, with the settings that only it has. Null for a TinyTransformer that the
  /// keys above describe in full, as they do a GPT-2, a Llama and a Qwen.
  std::shared_ptr<const Family> family{};
  /// What else the model's folder says, which an export keeps. Null if it came from none.
  std::shared_ptr<const FolderSettings> settings{};
  /// Takes the folder's rates in place of `dropout`, as `model.dropout: auto` does.
  bool own_dropout = false;
  /// With `recompute`, the last so many blocks still save all that backward needs.
  int64_t kept_blocks = 0;
  HeadKind head = HeadKind::one_label;

  ModelInputs inputs() const;
  DropoutRates dropout_rates() const;

  /// How many of a stack of `blocks` run again in backward.
  int64_t recomputed_of(int64_t blocks) const { return recompute ? blocks - kept_blocks : 0; }
  int64_t mlp_width() const { return mlp_dim != 0 ? mlp_dim : 4 * dim; }
  int64_t kv_head_count() const { return kv_heads != 0 ? kv_heads : heads; }
  int64_t head_width() const { return head_dim != 0 ? head_dim : dim / heads; }
  /// Of all the queries of one token.
  int64_t query_width() const { return head_width() * heads; }
  /// Of all the keys of one token, or all its values.
  int64_t kv_width() const { return head_width() * kv_head_count(); }
};

}  // namespace hs
