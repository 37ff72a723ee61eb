#pragma once

#include <string>
#include <vector>

#include "tools/console.h"

namespace hs {

struct TrainArguments {
  std::string config;
  std::vector<std::string> overrides;
};

/// Returns the exit code.
int train_command(const TrainArguments& arguments, Console& console);

}  // namespace hs
