// What the commands that start from a saved model do alike.
#pragma once

#include <optional>

#include "halfstep/saved_model.h"
#include "halfstep/tiny_transformer.h"
#include "tools/cli/commands.h"

namespace hs {

SavedModel open_model(const ModelArguments& arguments, Console& console);

/// That of --tokenizer, or else the model's own.
std::optional<Tokenizer> tokenizer_for(const SavedModel& saved, const ModelArguments& arguments,
                                       const Logger& log);
/// The same, but it throws InputError if there is none.
Tokenizer required_tokenizer(const SavedModel& saved, const ModelArguments& arguments,
                             const Logger& log);

enum class Adapters : uint8_t { merged, apart };

struct LoadedModel {
  LoadedModel(const SavedModel& saved, const ModelArguments& arguments, Console& console,
              Adapters adapters = Adapters::merged);

  Context context;
  Parameters parameters;
  TinyTransformer model;
};

}  // namespace hs
