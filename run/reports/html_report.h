#pragma once

#include <string>

#include "run/diagnostics/comparison.h"

namespace hs {

/// One page that needs no script and no other file.
std::string html_report(const Comparison& comparison);

}  // namespace hs
