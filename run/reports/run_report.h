#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "halfstep/log.h"

namespace hs {

/// One page that compares the runs in `folders`, and needs no script and no other file. What it
/// has to leave out or estimate is said on the page, and in a warning.
std::string run_report(const std::vector<std::filesystem::path>& folders, const Logger& log);

}  // namespace hs
