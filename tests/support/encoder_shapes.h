// A small model of each kind that has an encoder.
#pragma once

#include "halfstep/transformer_config.h"

namespace hs::test {

inline TransformerConfig small_bert(Architecture architecture = Architecture::bert) {
  const bool is_roberta = architecture == Architecture::roberta;
  return {.vocab_size = 11,
          .dim = 8,
          .layers = 2,
          .heads = 2,
          .mlp_dim = 12,
          .norm_eps = 1e-12F,
          .max_seq_len = 40,
          .causal = false,
          .architecture = architecture,
          .token_types = architecture == Architecture::distilbert ? 0 : 2,
          .first_position = is_roberta ? 2 : 0,
          .labels = 3};
}

inline TransformerConfig small_t5() {
  return {.vocab_size = 11,
          .dim = 8,
          .layers = 2,
          .heads = 2,
          .mlp_dim = 12,
          .norm_eps = 1e-6F,
          .activation = Activation::relu,
          .tie_embeddings = true,
          .architecture = Architecture::t5,
          .decoder_layers = 2,
          .position_buckets = 8,
          .max_distance = 6,
          .scale_head = true};
}

inline TransformerConfig small_flan_t5() {
  TransformerConfig config = small_t5();
  config.activation = Activation::geglu;
  config.head_dim = 6;
  config.decoder_layers = 1;
  config.tie_embeddings = config.scale_head = false;
  return config;
}

}  // namespace hs::test
