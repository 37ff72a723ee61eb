// The keys of a config.json that describe RoPE.
#pragma once

#include "halfstep/transformer_config.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs {

/// Sets the base and the scaling of a `config` that has its other fields, and the default base.
void read_rope(const JsonInput& json, TransformerConfig& config);

/// As version 4 of transformers writes them, which version 5 and llama.cpp read too.
Json write_rope(const TransformerConfig& config);

}  // namespace hs
