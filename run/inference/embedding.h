#pragma once

#include "halfstep/saved_model.h"
#include "halfstep/task.h"

namespace hs {

/// How `predict` makes a vector of each record.
struct Embedder {
  Task task;
  /// The most tokens of a text, if the model's folder says.
  std::optional<int64_t> seq_len{};
};

/// For a model of sentence-transformers it takes the steps that the folder lists, with the prompt
/// of that name or else the default one. Any other gives the mean of its last hidden states, for
/// the records of `own`. Throws InputError for a step or a setting that is not supported.
Embedder embedder_for(const SavedModel& model, Task own, const std::string& prompt_name);

}  // namespace hs
