#pragma once

#include "halfstep/precision.h"

namespace hs {

/// The same as the public function, for a GPU of that compute capability, such as 75.
std::optional<std::string> why_gpu_lacks(int architecture, Precision precision);

/// Throws an InputError with the reason that `why_unsupported` gives.
void require_supported(const Context& context, Precision precision);

}  // namespace hs
