#pragma once

#include <map>
#include <string>

namespace hs {

/// The files of configs/ by name, compiled in so that the program finds them wherever it is.
std::map<std::string, std::string> shipped_configs();

}  // namespace hs
