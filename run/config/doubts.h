#pragma once

#include <string>
#include <vector>

#include "run/config/config.h"

namespace hs {

/// A warning for each setting that is valid, but can hardly be what was meant.
std::vector<std::string> doubts_about(const Config& config);

}  // namespace hs
