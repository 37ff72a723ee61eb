#pragma once

#include <string>
#include <vector>

#include "run/config/config.h"

namespace hs {

/// A warning for each setting that is valid, but can hardly be what was meant.
std::vector<std::string> doubts_about(const Config& config);

/// Warns "KEY why" for each of the keys that is set.
void warn_of_idle_keys(const std::vector<std::pair<std::string, bool>>& keys, const char* why,
                       const Logger& log);

}  // namespace hs
