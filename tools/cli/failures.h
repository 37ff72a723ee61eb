#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/cli/console.h"

namespace hs {

inline constexpr int kFailed = 1;
inline constexpr int kBadInput = 2;

/// Returns the command's exit code, or prints what it throws and returns the code for that. The
/// command may set `ranks`.
int reporting_errors(const Ranks& ranks, Console& console, const std::function<int()>& command);

/// Prints an error with the nearest of `commands`, and returns true, if the first of `arguments` is
/// neither one of them nor a flag.
bool report_unknown_command(const std::vector<std::string>& arguments,
                            const std::vector<std::string>& commands, Console& console);

/// Turns the signals of a file that is too large, or has shrunk, into errors with a cause.
void report_silent_deaths();

}  // namespace hs
