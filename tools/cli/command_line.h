#pragma once

#include <string>
#include <vector>

namespace hs {

/// Runs `halfstep` with the arguments after the program's name, and returns its exit code.
int run_command_line(std::vector<std::string> arguments);

}  // namespace hs
