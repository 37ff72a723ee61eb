// A task's model on a device, for training and for inference alike.
#pragma once

#include <set>

#include "halfstep/saved_model.h"
#include "halfstep/task.h"

namespace hs {

struct BuiltModel {
  Objective objective;
  /// The parameters that checkpoints leave out: the base of LoRA, and those that the task froze.
  std::set<std::string> unsaved;
};

/// Has `task` build on `model`, and loads what it adds from `saved`, if there is one. With
/// `is_trained`, `saved` must have all of that.
BuiltModel build_task(const Task& task, const TaskModel& model,
                      const std::optional<SavedModel>& saved, bool is_trained);

/// Says which layers are new and which tensors are left out, if any.
void log_mismatch(const SavedModel& saved, const Logger& log);

/// Greedy, within what `tokenizer` can decode, and under the rules of its generation config.
GenerateOptions likeliest_tokens(const Tokenizer& tokenizer, int64_t max_tokens);

/// Throws InputError if the objective has none.
const Backbone& writer_of(const Objective& objective);

/// The text of what `writer` has generated. Unless it is a turn of its own, a decoder's goes on
/// from its prompt, and so keeps a space at its start.
std::string completion_text(const Backbone& writer, const Tokenizer& tokenizer,
                            std::span<const int32_t> ids, bool is_turn);

/// The objective's predictions, under Inference and the parameters' Autocast.
std::vector<Prediction> answer(const Objective& objective, const Parameters& parameters,
                               const Questions& questions);

}  // namespace hs
