// A comparison as the terminal and the HTML report both show it.
#pragma once

#include <string>

#include "run/diagnostics/comparison.h"
#include "run/reports/table.h"

namespace hs {

std::string describe_run(const Comparison& comparison);
Table results_table(const Comparison& comparison);
Table profile_table(const Analysis& analysis);

/// The verdict, and why any variant failed.
std::vector<std::string> conclusions(const Comparison& comparison);

}  // namespace hs
