#pragma once

#include <functional>

#include "halfstep/parameters.h"

namespace hs {

/// Runs `build`, which makes a model, and then `load`, which writes its weights. Those of
/// `Scope::add_normal` get their memory in between, once it is known which are frozen. Drawing
/// takes longer than loading, so it comes last, and only for those that nothing was copied into.
/// Every random number, then and later, is the one that it would have been anyway.
void with_deferred_initialization(Parameters& parameters, const std::function<void()>& build,
                                  const std::function<void()>& load);

}  // namespace hs
