#include "halfstep/log.h"

#include <iostream>

namespace hs {

void print_warnings(LogLevel level, std::string_view message) {
  if (level == LogLevel::warning) std::cerr << "halfstep: " + std::string{message} + '\n';
}

}  // namespace hs
