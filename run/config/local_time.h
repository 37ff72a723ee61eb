#pragma once

#include <ctime>

namespace hs {

/// In the form that fmt prints. Unlike std::localtime, it may be called from several threads.
inline std::tm local_time(std::time_t time) {
  std::tm parts{};
  localtime_r(&time, &parts);
  return parts;
}

}  // namespace hs
