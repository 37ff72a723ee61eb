#pragma once

#include "halfstep/saved_model.h"
#include "run/data/task_data.h"

namespace hs {

/// The data's added tokens, such as a base model's <|im_end|>, that the model was never trained on.
/// Their rows are all alike, so no adapter in the blocks can make it write one or tell them apart.
std::vector<int32_t> untrained_tokens(const SavedModel& model, const TaskData& data);

}  // namespace hs
