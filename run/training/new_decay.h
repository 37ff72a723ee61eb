#pragma once

#include "run/folder/run_folder.h"

namespace hs {

/// Readies a run to be resumed under `schedule`, where that is wsd. One that is made longer after
/// its decay has begun goes back to before the decay. Any other jump of the rate gets a warning.
void follow_new_decay(EarlierRun& earlier, const Schedule& schedule, const Logger& log);

}  // namespace hs
