#pragma once

#include "halfstep/saved_model.h"

namespace hs {

/// As SavedModel's constructor, but the model, `base` and the base that peft's adapters name may be
/// Hub ids. It warns if it takes a run's newest checkpoint, and the best is clearly better.
SavedModel open_model(const std::filesystem::path& name, const Logger& log, RunCheckpoint which,
                      const std::filesystem::path& base);

}  // namespace hs
