#pragma once

#include <string>

#include "run/diagnostics/compare.h"

namespace hs {

std::string text_report(const Comparison& comparison);
/// One page that needs no script and no other file.
std::string html_report(const Comparison& comparison);

}  // namespace hs
