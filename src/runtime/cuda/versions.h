#pragma once

#include <cuda_runtime_api.h>

#include <string>

namespace hs {

/// As CUDA numbers itself: 13000 is 13.0.
inline std::string cuda_version(int number) {
  return std::to_string(number / 1000) + '.' + std::to_string(number % 1000 / 10);
}

/// 0 without a driver.
inline int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

}  // namespace hs
