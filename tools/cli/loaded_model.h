// What the commands that start from a saved model do alike.
#pragma once

#include <optional>

#include "halfstep/generate.h"
#include "halfstep/saved_model.h"
#include "run/tasks/examples.h"
#include "tools/cli/commands.h"

namespace hs {

/// How many tokens go through a model at once, unless --batch says.
inline constexpr int64_t kDefaultBatchTokens = 4096;

SavedModel open_model(const ModelArguments& arguments, Console& console);

/// That of --tokenizer, or else the model's own.
std::optional<Tokenizer> tokenizer_for(const SavedModel& saved, const ModelArguments& arguments,
                                       const Logger& log);
/// The same, but it throws InputError if there is none.
Tokenizer required_tokenizer(const SavedModel& saved, const ModelArguments& arguments,
                             const Logger& log);

/// The config of the run that wrote the model, unless it is a Hugging Face folder.
std::optional<Config> run_config(const SavedModel& saved);

/// Throws InputError, which says what the model is, unless `fits`.
void require_fit(bool fits, const SavedModel& saved, const std::string& advice);
/// Throws InputError for a BERT with no head to classify with.
void require_head(const SavedModel& saved);

/// How a BERT or a T5 reads the records of --data: as the flags say, or else as its run did.
ExampleOptions example_options(const SavedModel& saved, RecordUse use, const RecordFields& fields,
                               std::optional<int64_t> seq_len);

enum class Adapters : uint8_t { merged, apart };

struct LoadedModel {
  LoadedModel(const SavedModel& saved, const ModelArguments& arguments, Console& console,
              Adapters adapters = Adapters::merged);

  Context context;
  Parameters parameters;
  std::shared_ptr<Backbone> model;
};

/// Ends a message about a result that is not finite. It is empty unless fp16 may be the cause.
std::string advice_on_overflow(const LoadedModel& loaded);

}  // namespace hs
