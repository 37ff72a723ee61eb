#pragma once

#include <functional>

#include "tools/cli/console.h"

namespace hs {

inline constexpr int kFailed = 1;
inline constexpr int kBadInput = 2;

/// Returns the command's exit code, or prints what it throws and returns the code for that. The
/// command may set `ranks`.
int reporting_errors(const Ranks& ranks, Console& console, const std::function<int()>& command);

}  // namespace hs
