// A model's generation_config.json, which comes with its tokenizer.
#pragma once

#include "halfstep/generate.h"
#include "halfstep/tokenizer.h"

namespace hs {

/// `options` with the file's rules against repeats and early ends, its length, and its sampling.
GenerateOptions with_generation_config(GenerateOptions options, const Tokenizer& tokenizer);

/// Throws InputError for any other setting that would change the text.
void require_generation_config_followed(const Tokenizer& tokenizer, bool samples);

}  // namespace hs
