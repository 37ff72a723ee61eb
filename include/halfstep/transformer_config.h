#pragma once

#include <cstdint>

#include "halfstep/nn.h"

namespace hs {

#pragma GCC visibility push(default)

enum class Position : uint8_t { learned, none, rope };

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

  int64_t mlp_width() const { return mlp_dim != 0 ? mlp_dim : 4 * dim; }
  int64_t kv_head_count() const { return kv_heads != 0 ? kv_heads : heads; }
  /// Of all the keys of one token, or all its values.
  int64_t kv_width() const { return dim / heads * kv_head_count(); }
};

#pragma GCC visibility pop

}  // namespace hs
