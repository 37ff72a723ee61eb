#pragma once

#include "halfstep/saved_model.h"
#include "halfstep/tokenizer.h"

namespace hs {

enum class TokenizerOrigin : uint8_t { models_folder, elsewhere };

/// Warns if `model` seems to have been trained with another tokenizer: by its own tokenizer, the
/// size of its vocabulary, or the special ids that its config.json declares.
void warn_of_misfit(const Tokenizer& tokenizer, TokenizerOrigin origin, const SavedModel& model,
                    const Logger& log);

}  // namespace hs
