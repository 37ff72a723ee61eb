#pragma once

#include "halfstep/task.h"

namespace hs {

/// The task embed with the steps of the model's folder, and its prompt of that name or else the
/// default one.
Task embed_task_for(const TransformerConfig& model, const std::string& prompt_name = {});

}  // namespace hs
