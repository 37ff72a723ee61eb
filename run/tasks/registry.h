#pragma once

#include "halfstep/task.h"

namespace hs {

/// Of two that suit a model and its records equally, `task: auto` takes the earlier.
std::vector<Task> built_in_tasks();

}  // namespace hs
