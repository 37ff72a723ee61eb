#pragma once

#include <span>

#include "halfstep/generate.h"

namespace hs {

/// Whether the options hold a rule that depends on the text so far.
bool has_logit_rules(const GenerateOptions& options);

/// Applies them as transformers does, to the logits of the token after `text`, whose last `written`
/// tokens the model wrote.
void apply_logit_rules(const GenerateOptions& options, std::span<const int32_t> text,
                       int64_t written, std::span<float> logits);

}  // namespace hs
