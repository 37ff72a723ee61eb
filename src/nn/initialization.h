#pragma once

#include <functional>

#include "halfstep/parameters.h"

namespace hs {

/// Runs `work`, which builds a model and loads weights into it. Drawing takes longer than loading,
/// so `Scope::add_normal` waits until the end, and then draws only for those that nothing was
/// copied into. Every random number, then and later, is the one that it would have been anyway.
void with_deferred_initialization(Parameters& parameters, const std::function<void()>& work);

}  // namespace hs
