#pragma once

#include "halfstep/task.h"

namespace hs {

Task lm_task();

}  // namespace hs
