// What the library's own ops use in backward, beyond the public Backward.
#pragma once

#include "halfstep/autograd.h"
#include "kernels/kernel.h"
#include "src/runtime/runtime.h"

namespace hs {

/// Where a kernel must now write or add an input's gradient; absent if it is not needed. It has
/// the input's type before autocast, so a parameter's lands in its arena in fp32.
kernels::Output gradient_target(const Backward& turn, size_t input);

/// Nothing in a backward pass reads a leaf's gradient, so it is computed off the critical path.
[[nodiscard]] Aside aside_if_leaf(const Backward& turn, size_t input);

}  // namespace hs
