#pragma once

#include "halfstep/saved_model.h"
#include "halfstep/task.h"
#include "run/data/run_files.h"

namespace hs {

/// The tokenizer of the model that a run starts from.
struct ModelsTokenizer {
  /// Called only if it is wanted, since it may be of a kind that is refused.
  std::function<std::optional<Tokenizer>()> load = [] { return std::nullopt; };
  /// Whether it is used whatever `data.tokenizer` says, as when a run is resumed.
  bool binding = false;
};

/// What `data.tokenizer` comes to. `task` is null unless the files are records. Only token files
/// and synthetic data may have no tokenizer.
std::optional<Tokenizer> choose_tokenizer(const Config& config, const RunFiles& files,
                                          const ModelsTokenizer& models, const Task* task,
                                          const Logger& log);

enum class TokenizerOrigin : uint8_t { models_folder, elsewhere };

/// Warns if `model` seems to have been trained with another tokenizer: by its own tokenizer, the
/// size of its vocabulary, or the special ids that its config.json declares.
void warn_of_misfit(const Tokenizer& tokenizer, TokenizerOrigin origin, const SavedModel& model,
                    const Logger& log);

}  // namespace hs
