// The keys of a config.json that describe RoPE.
#pragma once

#include "halfstep/transformer_config.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs {

struct RopeConfig {
  /// Whether the `model` keys can describe it.
  bool fits_our_keys() const { return share == 1 && scaling.kind <= RopeScaling::Kind::llama3; }
  RopeOptions options(int64_t head_size) const;

  float base = 10000;
  RopeScaling scaling{};
  /// Of each head, that rotates.
  double share = 1;
};

/// That of a model with one RoPE for all its layers. A scaling that names no original length has
/// `original_length`, or else `max_seq_len`.
RopeConfig read_rope(const JsonInput& json, float default_base, int64_t max_seq_len,
                     int64_t original_length = 0);

/// That of the layers of one `type`, such as "sliding_attention". Version 4 of transformers has
/// their base under `older_key`, and `older_scaling` is its scaling for them, if it has any.
RopeConfig read_rope_of_type(const JsonInput& json, const char* type, const char* older_key,
                             float default_base, int64_t max_seq_len, bool older_scaling);

/// As version 4 of transformers writes them, which version 5 and llama.cpp read too.
Json write_rope(const RopeConfig& rope, int64_t max_seq_len);

}  // namespace hs
