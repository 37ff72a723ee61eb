#pragma once

#include "halfstep/task.h"

namespace hs {

/// The rows of a batch and then those of each of its parts, so that one pass takes them all.
Batch joined_parts(const Batch& batch);

}  // namespace hs
