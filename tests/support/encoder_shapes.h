// A small model of each kind that has an encoder.
#pragma once

#include "halfstep/bert.h"
#include "halfstep/t5.h"

namespace hs::test {

inline TransformerConfig small_bert(BertConfig::Variant variant = BertConfig::Variant::bert) {
  using enum BertConfig::Variant;
  return {
      .vocab_size = 11,
      .dim = 8,
      .layers = 2,
      .heads = 2,
      .mlp_dim = 12,
      .norm_eps = 1e-12F,
      .max_seq_len = 40,
      .causal = false,
      .labels = 3,
      .family = bert_family({variant, variant == distilbert ? 0 : 2, variant == roberta ? 2 : 0})};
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
          .family = t5_family(
              {.decoder_layers = 2, .position_buckets = 8, .max_distance = 6, .scale_head = true})};
}

inline TransformerConfig small_flan_t5() {
  TransformerConfig config = small_t5();
  config.activation = Activation::geglu;
  config.head_dim = 6;
  config.tie_embeddings = false;
  config.family = t5_family({.decoder_layers = 1, .position_buckets = 8, .max_distance = 6});
  return config;
}

}  // namespace hs::test
